"""The types of NumPy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def blocks(rows: int, size: int = 1 << 18) -> Iterator[slice]:
    """For arithmetic whose temporaries would each be as large as a column."""
    return (slice(start, start + size) for start in range(0, rows, size))
