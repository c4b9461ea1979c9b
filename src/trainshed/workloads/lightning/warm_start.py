"""`init_from` for a user's module: the weights of a run, or of any Lightning checkpoint.

`save_hyperparameters` pickles modules and partials beside the weights, and `weights_only=True` then
refuses the whole file. So the archive is read here. Every class and function that its pickle names
becomes an inert record, and the tensors are made from their raw bytes.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from trainshed.engine.checkpoint_files import file_to_start_from, fitting_weights
from trainshed.errors import UserError
from trainshed.workloads.lightning.restoring import under_names_of

_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.ComplexFloatStorage": torch.complex64,
    "torch.ComplexDoubleStorage": torch.complex128,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


def starting_weights(module: nn.Module, source: Path) -> dict[str, Tensor]:
    """The source's tensors that fit the module, under the module's names."""
    if (path := file_to_start_from(source)).is_dir():
        raise UserError(
            f"init_from={source} holds no checkpoint: that run trained no weights. "
            "Name a run that did, or a .ckpt file."
        )
    try:
        theirs = under_names_of(module, _read_weights(path))
    except Exception as error:  # damage can surface as almost any error
        raise UserError(
            f"init_from={source} is no run or checkpoint to use ({str(error)[:120]}). If it loads "
            "in its own project, save its weights there and name that file: "
            "torch.save(module.state_dict(), 'weights.pt')"
        ) from None
    ours = {name: each for name, each in module.state_dict().items() if torch.is_tensor(each)}
    for name in [name for name, each in ours.items() if nn.parameter.is_lazy(each)]:
        ours[name] = theirs.get(name, torch.empty(0))  # it takes any shape
    return fitting_weights(ours, theirs, source)


def _read_weights(path: Path) -> dict[str, Tensor]:
    """The state_dict of a checkpoint, or one that was saved by itself. Zip's checksums cover it."""
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            content = _InertUnpickler(file).load()
        state = content.get("state_dict", content) if isinstance(content, dict) else {}
        found = {name: _tensor(each, archive, root) for name, each in state.items()}
    if not (weights := {name: each for name, each in found.items() if each is not None}):
        raise ValueError("it holds no state_dict")
    return weights


def _tensor(record: Any, archive: zipfile.ZipFile, root: str) -> Tensor | None:
    """None for anything but a dense tensor."""
    maker = record.name if isinstance(record, _Inert) else ""
    if maker.startswith("torch._utils._rebuild_parameter"):
        return _tensor(record.arguments[0], archive, root)
    if maker != "torch._utils._rebuild_tensor_v2":
        return None
    (_, kind, key, *_), offset, shape, strides = record.arguments[:4]
    if not (content := bytearray(archive.read(f"{root}/data/{key}"))):
        return torch.empty(0, dtype=_DTYPES[kind.name]).view(shape)
    return torch.frombuffer(content, dtype=_DTYPES[kind.name]).as_strided(shape, strides, offset)


class _Inert:
    """In the place of an object: the name of what would have made it, and with which arguments."""

    name: ClassVar[str]
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def _ignore(self, *_: Any) -> Self:
        return self

    # All that a pickle can ask of an object.
    __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Inert", (_Inert,), {"name": f"{module}.{name}"})

    def persistent_load(self, pid: Any) -> Any:
        return pid  # ("storage", its class, its file in the archive, device, size)
