"""Muon (Jordan et al. 2024) for the hidden matrices, and AdamW for the rest, as one optimiser.

torch.optim.Muon takes matrices only, and iterates in bfloat16, which is slow on most CPUs and
would let rounding tell a run on several nodes from a run on one.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainshed.engine.update import SkippingOptimizer

BETAS = 0.9, 0.99
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_SIZE_OF_ADAMS_STEP = 0.2  # its usual RMS; matching it lets one lr serve both (Liu et al. 2025)


class Muon(SkippingOptimizer):
    def __init__(
        self,
        hidden: Iterable[nn.Parameter],
        others: Iterable[nn.Parameter],
        lr: float,
        weight_decay: float,
        momentum: float = 0.9,
    ) -> None:
        self._muon = partial(_muon, momentum)  # not in a group, which older checkpoints replace
        groups = [{"params": hidden, "muon": True}, {"params": others, "muon": False}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        # 0 or 1. As a factor it skips a step on the device, where an `if` would make the host wait.
        counts = 1.0 if self.skip is None else 1 - self.skip
        for group in self.param_groups:
            direction, lr = self._muon if group["muon"] else _adam, counts * group["lr"]
            for parameter in group["params"]:
                gradient = parameter.grad if self.skip is None else parameter.grad.nan_to_num()
                if parameter.ndim > 1:
                    parameter.mul_(1 - lr * group["weight_decay"])
                parameter.sub_(lr * direction(counts * gradient, self.state[parameter], counts))
        return loss


def _muon(
    momentum: float, gradient: Tensor, state: dict[str, Tensor], counts: Tensor | float
) -> Tensor:
    if not state:
        state["momentum"] = torch.zeros_like(gradient)
    nesterov = gradient.lerp(state["momentum"].lerp_(gradient, counts * (1 - momentum)), momentum)
    return orthogonalised(nesterov) * (_SIZE_OF_ADAMS_STEP * max(gradient.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), x = _NEWTON_SCHULZ, matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _adam(gradient: Tensor, state: dict[str, Tensor], counts: Tensor | float) -> Tensor:
    if not state:
        state["steps"] = gradient.new_zeros(())  # as "step", loading would leave it on the CPU
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    steps = state["steps"].add_(counts).clamp(min=1)
    mean = state["mean"].lerp_(gradient, counts * (1 - BETAS[0]))
    square = state["square"].lerp_(gradient.square(), counts * (1 - BETAS[1]))
    return mean / (1 - BETAS[0] ** steps) / ((square / (1 - BETAS[1] ** steps)).sqrt() + 1e-8)
