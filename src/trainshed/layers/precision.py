"""Parts of a network that mixed precision must leave alone."""

import torch
from torch import Tensor


def full_precision(like: Tensor) -> torch.autocast:
    """Turn autocast off on the tensor's device. The caller casts its inputs."""
    return torch.autocast(like.device.type, enabled=False)
