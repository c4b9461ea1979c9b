"""The types of NumPy arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def blocks(rows: int, size: int = 1 << 18) -> Iterator[slice]:
    """For arithmetic whose temporaries would each be as large as a column."""
    return (slice(start, start + size) for start in range(0, rows, size))


def collect(parts: Iterable[Floats], rows: int) -> Floats:
    """`np.concatenate` of parts with so many rows in all, without holding them twice."""
    whole, start = np.empty(0), 0
    for part in parts:
        if not start:
            whole = np.empty((rows, *part.shape[1:]), part.dtype)
        whole[start : start + len(part)] = part
        start += len(part)
    return whole[:start]
