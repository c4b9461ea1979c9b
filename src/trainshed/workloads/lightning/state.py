"""What a fit keeps beside Lightning's own state. It is stored in last.ckpt."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class State:
    step: int = 0  # updates: one for a batch, or for those that are accumulated
    global_step: int = 0  # Lightning's, which counts the step of each optimiser
    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the current epoch
    batches: int = 0  # and in all
    batch_size: int | None = None  # of those batches, on each rank
    ranks: list[dict[str, Any]] = field(default_factory=list)  # their random states and loaders

    loss_sum: float = 0.0  # over the current epoch
    loss_count: int = 0
    lr: float | None = None  # of the first optimiser, as the epoch began
    history: list[dict[str, float | None]] = field(default_factory=list)  # training_log.csv

    monitored: str | None = None  # the metric's name, once it has been logged
    validation: dict[str, float] = field(default_factory=dict)  # what the latest one logged
    is_judged: bool = True  # False for weights that changed after the last validation
    lowest: float | None = None  # of the objective
    bad_validations: int = 0
    ended_by: str | None = None
    budget: tuple[int, int | None] = (0, None)  # epochs and max_steps when it ended


@dataclass(frozen=True)
class Best:
    """What best.ckpt says of itself, so that it cannot disagree with last.ckpt after a kill."""

    objective: float | None  # None: nothing is monitored, and these are the last weights
    step: int
    epoch: int
    metrics: dict[str, float]
