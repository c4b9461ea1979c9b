"""Running out of memory, which costs a smaller micro-batch and not the run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.errors import RunError
from trainshed.hardware.memory import WHAT_TO_SHRINK, is_out_of_memory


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
