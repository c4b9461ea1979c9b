"""Getting batches to the device without making the host wait for it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Gather = Callable[[NDArray[np.int64]], Sequence[NDArray[Any]]]

SHARE_OF_FREE_MEMORY = 0.2
_ROWS_AT_ONCE = 4096


def send(array: NDArray[Any], device: torch.device | str) -> Tensor:
    """Only a copy from pinned memory lets the host go on; torch keeps that memory until it ends."""
    tensor, device = torch.from_numpy(array), torch.device(device)
    if device.type == "cuda" and tensor.numel():
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Feed:
    """The samples of one split. They all live on a GPU if they fit, and else travel by batch."""

    def __init__(self, gather: Gather, rows: NDArray[np.int64], device: torch.device) -> None:
        self._gather, self._rows, self._device = gather, rows, device

    def __call__(self, indices: Tensor) -> list[Tensor]:
        """`indices` is on the CPU, and counts the split's samples."""
        if self._resident is None:
            return self._fetch(self._rows[indices.numpy()])
        places = send(indices.numpy(), self._device)
        return [column.index_select(0, places) for column in self._resident]

    def _fetch(self, rows: NDArray[np.int64]) -> list[Tensor]:
        return [send(array, self._device) for array in self._gather(rows)]

    @cached_property
    def _resident(self) -> list[Tensor] | None:
        count, first = len(self._rows), self._fetch(self._rows[:1])
        if count * sum(column.nbytes for column in first) > room_on(self._device):
            return None
        columns = [column.new_empty(count, *column.shape[1:]) for column in first]
        for start in range(0, count, _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            for column, part in zip(columns, self._fetch(self._rows[span]), strict=True):
                column[span] = part
        return columns


def room_on(device: torch.device) -> float:
    """The bytes that a split may take. A CPU has the data already."""
    return SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
