"""The two products of a linear layer, for tensors and for NumPy's arrays.

With AVX-512, OpenBLAS does a product of at most a million terms without first copying its operands,
which saves a fifth of the time. So a long batch of arrays goes in blocks of rows.
"""

import numpy as np
import torch

from trainshed.engine.burst import Array

BLOCK = 128
SMALL = 10**6 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 0


def product(x: Array, weight: Array) -> Array:
    """x @ weight."""
    if len(weight) == 1 and isinstance(x, np.ndarray):  # `@` would not hand this one to BLAS
        return np.dot(x, weight)
    if not _goes_in_blocks(x, weight):
        return x @ weight
    return (_blocks(x) @ np.ascontiguousarray(weight)).reshape(len(x), -1)


def outer_sum(x: Array, gradient: Array, out: Array) -> None:
    """x.T @ gradient."""
    if _goes_in_blocks(x, out):
        (_blocks(x).mT @ _blocks(gradient)).sum(0, out=out)
    else:
        (np if isinstance(x, np.ndarray) else torch).matmul(x.T, gradient, out=out)


def _goes_in_blocks(x: Array, weight: Array) -> bool:
    long = isinstance(x, np.ndarray) and len(x) > BLOCK and not len(x) % BLOCK
    return long and BLOCK * weight.size <= SMALL


def _blocks(x: Array) -> Array:
    return x.reshape(-1, BLOCK, x.shape[1])
