"""Running out of memory, which costs a smaller micro-batch and not the run."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from trainshed.errors import RunError
from trainshed.hardware.memory import WHAT_TO_SHRINK, is_out_of_memory

T = TypeVar("T")
Items = TypeVar("Items", torch.Tensor, NDArray[Any])


def halved(size: int) -> int:
    if size == 1:
        raise RunError(f"Out of memory with a micro-batch of one sample. {WHAT_TO_SHRINK}")
    return math.ceil(size / 2)


@contextmanager
def catching_out_of_memory() -> Iterator[list[bool]]:
    """Yields a list that is true afterwards if memory ran out."""
    caught: list[bool] = []
    try:
        yield caught
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        caught.append(True)


def in_parts(function: Callable[[Items], T], items: Items, size: int) -> Iterator[T]:
    """Apply a function without gradients to `size` items at a time, or fewer if memory runs out."""
    start = 0
    while start < len(items):
        part = items[start : start + size]
        with catching_out_of_memory() as caught, torch.no_grad():
            value = function(part)
        if caught:
            size = halved(len(part))
        else:
            start += len(part)
            yield value
