"""The order of the samples, which depends only on the seed and the epoch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from trainshed.engine.randomness import derive
from trainshed.engine.state import State


class Batches:
    """The global batches of the current epoch, as sample indices, from the next one due.

    Without a seed they are in order. `overfit` keeps the same few (or that share) in each epoch.
    """

    def __init__(
        self, samples: int, size: int, state: State, seed: int | None, overfit: float = 0
    ) -> None:
        self.samples, self.size, self.state = samples, size, state
        self.seed, self.overfit = seed, overfit

    def __len__(self) -> int:
        batches = math.ceil(self.samples / self.size)
        if isinstance(self.overfit, float) and self.overfit:
            return math.ceil(self.overfit * batches)
        return min(int(self.overfit) or batches, batches)

    def __iter__(self) -> Iterator[Tensor]:
        order = None if self.seed is None else self._order(0 if self.overfit else self.state.epoch)
        for batch in range(self.state.batch, len(self)):
            start, end = batch * self.size, min((batch + 1) * self.size, self.samples)
            yield torch.arange(start, end) if order is None else order[start:end]

    def _order(self, epoch: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive(self.seed, "order", epoch))
        return torch.randperm(self.samples, generator=generator)
