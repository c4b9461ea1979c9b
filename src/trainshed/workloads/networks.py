"""A network's weights in a model folder."""

import io
import pickle
from typing import Any, TypeVar

import torch
from torch import nn

from trainshed.contract.saved_model import Folder
from trainshed.errors import UserError

WEIGHTS = "weights.pt"
Network = TypeVar("Network", bound=nn.Module)


def weights_of(network: nn.Module) -> bytes:
    state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    torch.save(state, content := io.BytesIO())
    return content.getvalue()


def load_network(folder: Folder, kind: type[Network], *arguments: Any) -> Network:
    """`kind(*arguments)` with the folder's weights, in eval mode."""
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        network = kind(*arguments)
    try:
        weights = torch.load(io.BytesIO(folder.content(WEIGHTS)), "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise UserError(f"The weights in {folder.path} are not plain tensors.") from None
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights no longer fit {kind.__module__}.{kind.__qualname__}. Use its code as it "
            f"was in training. {' '.join(str(error).split())[:300]}"
        ) from None
    return network.eval()
