"""The `scheduler` group: the share of `lr` that each step gets.

The share follows from the step and the budget alone, so a resume has nothing to restore, and a
larger budget stretches the curve. Cuts on a plateau come on top; early_stopping.py makes those.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from lightning.pytorch import Callback
from torch.optim import SGD
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts, OneCycleLR

from trainshed.config.optimization import CosineConfig, OneCycleConfig, PlateauConfig
from trainshed.engine.task import Task

Curve = Callable[[int], float]  # from the steps done to the share for the next
LEAST_SHARE = 1e-12  # the next rate is found by dividing by it


def curve_of(task: Task, budget: int) -> Curve:
    config = task.job.config.scheduler
    if isinstance(config, OneCycleConfig):
        return _one_cycle(budget, config.warmup_steps)
    warmup = task.warmup_steps if config.warmup_steps is None else config.warmup_steps
    falling: Curve = _flat
    if isinstance(config, CosineConfig):
        falling = _cosine(warmup, budget, config.final)
    elif isinstance(config, PlateauConfig) and task.cool_down:
        falling = _linear(budget, task.cool_down)
    return lambda step: min(1.0, (step + 1) / max(1, warmup), falling(step))


def _flat(_: int) -> float:
    return 1.0


def _linear(budget: int, last_share: float) -> Curve:
    return lambda step: max(1, budget - step) / (last_share * budget)


def _cosine(start: int, budget: int, final: float) -> Curve:
    """Without a restart, this is CosineAnnealingLR. That one can only be asked step by step."""
    length = max(1, budget - start)
    scheduler = CosineAnnealingWarmRestarts(_at_rate_one(), length, eta_min=final)

    def share(step: int) -> float:
        scheduler.step(min(max(0, step - start), length - 1))
        return float(scheduler.get_last_lr()[0])

    return share


def _one_cycle(budget: int, warmup: int | None) -> Curve:
    # torch divides by the length of each phase, so neither may be empty.
    rise = min(0.3 * budget if warmup is None else warmup, budget - 1)
    if rise < 2:
        return _cosine(0, budget, 0)
    scheduler = OneCycleLR(_at_rate_one(), 1, budget, pct_start=rise / budget, cycle_momentum=False)

    def share(step: int) -> float:
        scheduler.last_epoch = min(step, budget - 1) - 1
        scheduler.step()
        return float(scheduler.get_last_lr()[0])

    return share


def _at_rate_one() -> SGD:
    """A stand-in for a scheduler to set, whose rate is then the share."""
    warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step", module=__name__)
    return SGD([torch.zeros(())], lr=1.0)


class Schedule(Callback):
    """It comes before the user's callbacks, which so see each step's own rate."""

    def on_train_start(self, trainer: Any, task: Any) -> None:
        state, budget = task.state, trainer.loop.total_steps
        state.epoch_length = trainer.loop.batches
        if not state.budgets or state.budgets[-1][1] != budget:
            state.budgets.append((state.step, budget))
        self._curve = curve_of(task, budget)

    def on_train_batch_start(self, trainer: Any, task: Any, *_: Any) -> None:
        pace = max(self._curve(task.state.step), LEAST_SHARE)
        for group in trainer.optimizers[0].param_groups:
            if pace != 1 or "pace" in group:  # as a ratio, so that cuts stay in force
                group["lr"], group["pace"] = group["lr"] * pace / group.get("pace", 1.0), pace


class Replay(Callback):
    """For a refit: the rate that the scored fit had at the same point of the same epoch."""

    def __init__(self, scored: Task) -> None:
        self._scored = scored.state
        self._curve_at = cache(lambda budget: curve_of(scored, budget))

    def on_train_batch_start(self, trainer: Any, task: Any, *_: Any) -> None:
        scored, state = self._scored, task.state
        step = state.epoch * scored.epoch_length
        step += math.floor(state.batch * scored.epoch_length / trainer.loop.batches)
        budget = next((budget for since, budget in reversed(scored.budgets) if since <= step), 1)
        row: Any = scored.history[state.epoch]
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = row["lr"] / row.get("pace", 1.0) * self._curve_at(budget)(step)
