"""Find what would make the host wait for a card: by asking CUDA, or on a CPU by its rules."""

import signal
import sys
from contextlib import ExitStack, contextmanager

import torch
from lightning.pytorch import Callback
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainshed.engine.feeding import send

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_)


def on_host(tensor):
    """What comes from Python or NumPy is, until it is sent. All else counts as on the card."""
    return getattr(tensor, "on_host", False)


class Operations(TorchDispatchMode):
    """Also sees the backward pass, and reads that are hidden in torch's own functions."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        hosted = operation is aten.lift_fresh.default or (given and all(map(on_host, given)))
        if not hosted:
            if operation.overloadpacket in INDEXING:
                reads = any(each is not None and each.dtype == torch.bool for each in args[1])
            else:
                reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
                reads &= set(operation.tags)
            assert not reads, f"{operation} is a synchronizing read"
            stray = any(on_host(each) and each.ndim for each in given)
            assert not stray, f"{operation} has a tensor of the host's: an error, or synchronizing"
        result = operation(*args, **kwargs or {})
        for each in filter(torch.is_tensor, tree_leaves(result) if hosted else ()):
            each.on_host = True
        return result


class Calls(TorchFunctionMode):
    """Sees what is no operation on a CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == torch.Tensor.is_cpu.__get__:  # so that the card's branches are taken
            return on_host(args[0])
        if name in ("tolist", "numpy", "cpu", "__array__"):
            assert on_host(args[0]), f"{name} is a synchronizing read"
        if name in ("tensor", "as_tensor"):
            assert "device" not in kwargs, f"torch.{name} is a synchronizing copy"
        result = function(*args, **kwargs)
        if name == "to" and on_host(args[0]) and isinstance(args[-1], torch.device):
            assert sys._getframe(1).f_code is send.__code__, "a pageable copy is synchronizing"
            result = torch.empty_like(result, device="cpu")
            result.on_host = False
            result.untyped_storage().copy_(args[0].clone().untyped_storage())
        return result


@contextmanager
def no_waiting(device):
    if device.type == "cpu":
        with Operations(), Calls():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class NoWaiting(Callback):
    """Watches two steps and all that Lightning does between them, and then stops the run."""

    def __init__(self, after):
        self.after, self.watch = after, ExitStack()

    def on_train_batch_start(self, trainer, task, batch, _):
        batch.on_host = True
        if hasattr(task, "graph"):  # it is sampled on the host, from a table made before the watch
            task.graph._stored.on_host = True
        if task.state.step == self.after:
            self.watch.enter_context(no_waiting(task.device))

    def on_train_batch_end(self, trainer, task, *_):
        if task.state.step == self.after + 2:
            self.watch.close()
            signal.raise_signal(signal.SIGTERM)

    def on_exception(self, *_):
        self.watch.close()
