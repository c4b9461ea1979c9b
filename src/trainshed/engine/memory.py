"""Running out of memory, which costs a smaller micro-batch and not the run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trainshed.config.errors import WHAT_TO_SHRINK, RunError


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
        signs = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
        if not (isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in signs)):
            raise
        caught.append(True)
