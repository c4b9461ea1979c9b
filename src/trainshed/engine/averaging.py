"""The end of a round of local SGD: one model from those that the nodes have trained apart.

With `outer_lr=1` and no momentum it is the weighted mean of federated averaging. Otherwise the
mean change is the gradient of an outer Nesterov step, as in DiLoCo (arXiv:2311.08105).
"""

import torch
from torch import Tensor, nn

from trainshed.engine.ranks import TorchRanks
from trainshed.runs.nodes import Sync


class Averaging:
    """Made while all nodes have the same weights. `momentum` is updated in place."""

    def __init__(
        self, module: nn.Module, ranks: TorchRanks, sync: Sync, momentum: dict[str, Tensor]
    ) -> None:
        self.ranks, self.sync, self.momentum = ranks, sync, momentum
        self._trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        saved = module.state_dict().keys()
        buffers = {n: b for n, b in module.named_buffers() if n in saved and b.is_floating_point()}
        self._tensors: dict[str, Tensor] = self._trained | buffers
        self._starts = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}

    @torch.no_grad()
    def average(self, samples: int) -> None:
        """`samples`: how many this rank has learnt from since the last call."""
        # Changes are averaged, not values, so that a tensor that never changes keeps its bits.
        changes = {n: (self._starts[n] - t).mul_(samples) for n, t in self._tensors.items()}
        (total,) = self.ranks.sum_in_place(list(changes.values()), samples)
        for name, change in changes.items():
            change /= total or 1
            self._starts[name] -= self._outer(name, change) if name in self._trained else change
            self._tensors[name].copy_(self._starts[name])

    def _outer(self, name: str, gradient: Tensor) -> Tensor:
        if decay := self.sync.outer_momentum:
            before = self.momentum.get(name, torch.zeros(())).to(gradient.device)
            self.momentum[name] = decay * before + gradient
            gradient = gradient + decay * self.momentum[name]
        return self.sync.outer_lr * gradient
