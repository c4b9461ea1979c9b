"""The `optimizer` group: torch's optimisers, with weight decay on matrices only."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from trainshed.config.optimization import AdamWConfig, OptimizerConfig, SgdConfig, optimizer_of


def build_optimizer(
    config: OptimizerConfig,
    parameters: Iterable[Tensor],
    lr: float,
    weight_decay: float,
    embeddings: Iterable[Tensor] = (),
) -> Optimizer:
    trained = [each for each in parameters if each.requires_grad]
    if isinstance(config, AdamWConfig):
        first, second = config.betas
        return AdamW(_groups(trained, weight_decay), lr, (first, second), config.eps, fused=True)
    if isinstance(config, SgdConfig):
        # Not fused: if that form skips its first step, it leaves the momentum uninitialised.
        return SGD(_groups(trained, weight_decay), lr, config.momentum, nesterov=config.nesterov)
    tables = set(embeddings)  # tensors hash by identity
    is_hidden = {p: p.ndim == 2 and min(p.shape) > 1 and p not in tables for p in trained}
    others = AdamW(_groups([p for p in trained if not is_hidden[p]], weight_decay), lr, fused=True)
    if not (hidden := [p for p in trained if is_hidden[p]]):
        return others
    # Scaled to the size of AdamW's step, so that one rate serves both.
    matrices = torch.optim.Muon(
        hidden, lr, weight_decay, config.momentum, adjust_lr_fn="match_rms_adamw"
    )
    return MuonAndAdamW(matrices, others)


def for_module(params: Iterable[Tensor], lr: float, weight_decay: float, **group: Any) -> Optimizer:
    """What `${optimizer}` is a partial of, in the YAML of a user's LightningModule."""
    return build_optimizer(optimizer_of(group), params, lr, weight_decay)


def _groups(parameters: list[Tensor], weight_decay: float) -> list[dict[str, Any]]:
    return [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": weight_decay},
        {"params": [each for each in parameters if each.ndim <= 1], "weight_decay": 0.0},
    ]


class MuonAndAdamW(Optimizer):
    """Both as one, since schedules, checkpoints and the update each know a single optimiser."""

    def __init__(self, muon: Optimizer, adamw: Optimizer) -> None:
        super().__init__([*muon.param_groups, *adamw.param_groups], {})
        self._parts = {muon: slice(1), adamw: slice(1, None)}

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for part, groups in self._parts.items():
            # At each step, because loading a checkpoint replaces both.
            part.param_groups, part.state = self.param_groups[groups], self.state
            part.step()
        return loss
