"""Refuse a model that cannot fit, before it fills the memory.

Linux grants almost any allocation, and kills the process when the pages are used. So the weights
are counted as the layers are made, which is before they are initialised, and a large model is first
made without them.
"""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from trainshed.contract.workload import Job
from trainshed.engine.randomness import reseed
from trainshed.errors import UserError
from trainshed.hardware.memory import WHAT_TO_SHRINK, is_out_of_memory, memory_limit

Model = TypeVar("Model", bound=nn.Module)
LARGE_BYTES = 200_000_000  # a model with fewer is simply made, and checked afterwards


class _Exceeded(BaseException):
    """Not an `Exception`, so that no model's own code swallows it."""

    def __init__(self, size: int) -> None:
        self.size = size


def build_within_memory(build: Callable[[Job], Model], job: Job) -> Model:
    ranks = int(os.environ["LOCAL_WORLD_SIZE"]) if job.ranks.size > 1 else 1
    limit = memory_limit()
    most = limit // (2 * ranks)  # every rank also keeps the best weights

    def make(within: int, *, empty: bool = False) -> Model:
        reseed(job.config.seed, "weights")
        with _counting_weights(within, empty=empty):
            return build(job)

    try:
        try:
            model = make(min(most, LARGE_BYTES))
        except _Exceeded:
            model = None
        if model is None:
            if (empty := _unless_it_needs_weights(lambda: make(most, empty=True))) is not None:
                _require_room_to_train(empty, job, limit, ranks)
            del empty
            model = make(most)
    except _Exceeded as exceeded:
        raise _too_large(
            f"its weights alone take {_gb(exceeded.size)} or more, training needs several times "
            f"that, and this machine allows {_gb(limit)}"
        ) from None
    except (RuntimeError, MemoryError, OverflowError, TypeError) as error:
        is_overflow = "overflow" in f"{type(error).__name__} {error}".lower()  # of a 64-bit size
        if not (is_out_of_memory(error) or is_overflow):
            raise
        raise _too_large(f"its tensors cannot be allocated in {_gb(limit)} of memory") from None
    _require_room_to_train(model, job, limit, ranks)
    return model


def _unless_it_needs_weights(make_empty: Callable[[], Model]) -> Model | None:
    """A constructor that reads its weights fails without them, and in no one way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return make_empty()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return None


@contextmanager
def _counting_weights(most: int, *, empty: bool) -> Iterator[None]:
    """With `empty`, the weights are put on the meta device, where they take no memory."""
    alive: dict[int, int] = {}
    total = 0

    def forget(key: int) -> None:
        nonlocal total
        total -= alive.pop(key)

    def count(_: nn.Module, __: str, weight: nn.Parameter) -> nn.Parameter:
        nonlocal total
        if id(weight) in alive or not _has_size(weight):  # the first: it is tied
            return weight
        if empty:
            weight = nn.Parameter(weight.to("meta"), weight.requires_grad)
        alive[id(weight)] = weight.nbytes
        weakref.finalize(weight, forget, id(weight))
        total += weight.nbytes
        if total > most:
            raise _Exceeded(total)
        return weight

    with register_module_parameter_registration_hook(count):  # type: ignore[arg-type]
        yield


def _require_room_to_train(model: nn.Module, job: Job, limit: int, ranks: int) -> None:
    """Activations are left out, since a smaller micro-batch makes room for those."""
    weights, trained = (
        _bytes(model.parameters()),
        [p for p in model.parameters() if p.requires_grad],
    )
    moments = 2 * _bytes(trained)
    saved = _bytes({id(each): each for each in model.state_dict(keep_vars=True).values()}.values())
    writes = not job.ranks.cluster or job.ranks.is_head
    on_host = ranks * saved + writes * (2 * saved + moments)  # the best weights; a checkpoint
    # Gradients are dropped before an epoch's checkpoint, so the two need not fit together.
    needs = {"this machine allows": (on_host + ranks * (weights + moments), limit)}
    if job.hardware.gpus:
        card = min(job.hardware.gpus, key=lambda gpu: gpu.total_mib)
        needs = {
            f"the {card.name} has": (weights + _bytes(trained) + moments, card.total_mib << 20)
        }
        needs["this machine allows"] = (on_host, limit)
    for where, (needed, there) in needs.items():
        if needed > there:
            count = sum(each.numel() for each in trained if _has_size(each))
            raise _too_large(
                f"training its {count:,} parameters takes at least {_gb(needed)}, and {where} "
                f"{_gb(there)}"
            )


def _has_size(value: object) -> bool:
    if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
        return False
    return value.layout == torch.strided


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(each.nbytes for each in tensors if _has_size(each))


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"


def _too_large(cause: str) -> UserError:
    return UserError(f"The model is too large: {cause}. {WHAT_TO_SHRINK}")
