"""A running average of a network's weights, which forecasts noisy series better than the last."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

# Step t counts in proportion to about t ** (_RECENCY - 1), so that the average spans the last
# quarter of training however long that is, and needs no setting.
_RECENCY = 4


class Average(nn.Module):
    """It is held in buffers, so checkpoints carry it and the optimiser leaves it alone."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._weights = list(network.parameters())
        for name, weight in network.named_parameters():
            self.register_buffer(name.replace(".", "/"), weight.detach().clone())

    @torch.no_grad()
    def update(self, steps_before: int) -> None:
        share = _RECENCY / (steps_before + _RECENCY)
        torch._foreach_lerp_(list(self.buffers()), [*self._weights], share)

    @torch.no_grad()
    def adopt(self) -> None:
        """Give the network the averaged weights."""
        torch._foreach_copy_([*self._weights], list(self.buffers()))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The network has the averaged weights inside the block, and its own again after it."""
        own = [weight.detach().clone() for weight in self._weights]
        self.adopt()
        try:
            yield
        finally:
            with torch.no_grad():
                torch._foreach_copy_([*self._weights], own)
