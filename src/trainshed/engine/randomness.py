"""Randomness is a function of the seed and the position, so a checkpoint need not hold any."""

import hashlib
import random

import numpy as np
import torch


def derive(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def reseed(*parts: object) -> None:
    seed = derive(*parts)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a hundred times as long
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
