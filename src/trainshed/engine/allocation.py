"""Refuse a model that cannot fit, before it fills the memory.

Linux grants almost any allocation, and kills the process when the pages are used. So the weights
are counted as the layers are made, which is before they are initialised.
"""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from trainshed.config.errors import UserError
from trainshed.engine.job import Job
from trainshed.hardware.memory import WHAT_TO_SHRINK, is_out_of_memory, memory_limit

Model = TypeVar("Model", bound=nn.Module)


def build_within_memory(build: Callable[[Job], Model], job: Job) -> Model:
    ranks = int(os.environ["LOCAL_WORLD_SIZE"]) if job.ranks.size > 1 else 1
    limit = memory_limit()
    try:
        with _counting_weights(limit, ranks):
            model = build(job)
    except (RuntimeError, MemoryError, OverflowError, TypeError) as error:
        is_overflow = "overflow" in f"{type(error).__name__} {error}".lower()  # of a 64-bit size
        if not (is_out_of_memory(error) or is_overflow):
            raise
        raise _too_large(f"its tensors cannot be allocated in {_gb(limit)} of memory") from None
    _require_room_to_train(model, job, limit, ranks)
    return model


@contextmanager
def _counting_weights(limit: int, ranks: int) -> Iterator[None]:
    alive: dict[int, int] = {}
    total = 0

    def forget(key: int) -> None:
        nonlocal total
        total -= alive.pop(key)

    def count(_: nn.Module, __: str, weight: Tensor) -> None:
        nonlocal total
        if id(weight) in alive:  # tied
            return
        alive[id(weight)] = size = _bytes([weight])
        weakref.finalize(weight, forget, id(weight))
        total += size
        if 2 * ranks * total > limit:  # every rank also keeps the best weights
            raise _too_large(
                f"its weights alone take {_gb(total)} or more, training needs several times that, "
                f"and this machine allows {_gb(limit)}"
            )

    with register_module_parameter_registration_hook(count):
        yield


def _require_room_to_train(model: nn.Module, job: Job, limit: int, ranks: int) -> None:
    """Activations are left out, since a smaller micro-batch makes room for those."""
    weights, trained = (
        _bytes(model.parameters()),
        [p for p in model.parameters() if p.requires_grad],
    )
    moments = 2 * _bytes(trained)
    on_device = weights + _bytes(trained) + moments
    saved = _bytes({each.data_ptr(): each for each in _saved(model)}.values())
    writes = not job.ranks.cluster or job.ranks.is_head
    on_host = ranks * saved + writes * (2 * saved + moments)  # the best weights; a checkpoint
    needs = {"this machine allows": (on_host + ranks * on_device, limit)}
    if job.hardware.gpus:
        card = min(job.hardware.gpus, key=lambda gpu: gpu.total_mib)
        needs = {f"the {card.name} has": (on_device, card.total_mib << 20)}
        needs["this machine allows"] = (on_host, limit)
    for where, (needed, there) in needs.items():
        if needed > there:
            count = sum(each.numel() for each in trained if _has_memory(each))
            raise _too_large(
                f"training its {count:,} parameters takes at least {_gb(needed)}, and {where} "
                f"{_gb(there)}"
            )


def _saved(model: nn.Module) -> list[Tensor]:
    return [each for each in model.state_dict().values() if _has_memory(each)]


def _has_memory(value: object) -> bool:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return is_dense and not (nn.parameter.is_lazy(value) or value.is_meta)  # type: ignore[attr-defined]


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(each.nbytes for each in tensors if _has_memory(each))


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"


def _too_large(cause: str) -> UserError:
    return UserError(f"The model is too large: {cause}. {WHAT_TO_SHRINK}")
