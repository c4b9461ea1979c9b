"""A network's weights in a model folder."""

import hashlib
import inspect
import io
import logging
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from trainshed.contract.saved_model import Folder
from trainshed.errors import UserError

logger = logging.getLogger(__name__)

WEIGHTS = "weights.pt"
Network = TypeVar("Network", bound=nn.Module)


def weights_of(network: nn.Module) -> bytes:
    state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    torch.save(state, content := io.BytesIO())
    return content.getvalue()


def code_digest(network: type) -> str | None:
    if not network.__module__.startswith("trainshed."):
        with suppress(OSError, TypeError):  # defined in no file
            return hashlib.sha256(Path(inspect.getfile(network)).read_bytes()).hexdigest()[:16]
    return None


def load_network(folder: Folder, kind: type[Network], *arguments: Any) -> Network:
    """`kind(*arguments)` with the folder's weights, in eval mode."""
    return restored(folder, kind, code_digest(kind), *arguments)


def restored(folder: Folder, kind: type[Network], code: str | None, *arguments: Any) -> Network:
    """`kind(*arguments)` with the folder's weights; `code` is its `code_digest` in training."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    if code_digest(kind) != code:
        logger.warning("The file that defines %s has changed since training.", name)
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
            f"The weights no longer fit {name}. Use its code as it was in training. "
            + " ".join(str(error).split())[:300]
        ) from None
    return network.eval()
