"""What a worker hands to a workload, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from trainshed.config.schema import RunConfig
from trainshed.engine.ranks import Ranks
from trainshed.hardware.choice import Choice
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Emit
from trainshed.runs.metrics import append_row
from trainshed.runs.stopping import StopRequest


@dataclass(frozen=True)
class Job:
    run: RunDir
    config: RunConfig
    hardware: Choice
    attempt: int
    emit: Emit
    ranks: Ranks = field(default_factory=Ranks)
    stop: StopRequest = field(default_factory=StopRequest)

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    def log(self, step: int, values: dict[str, float]) -> None:
        if self.ranks.is_head:
            append_row(self.run.metrics, self.attempt, step, values)


class Stage(Protocol):
    """One resumable part of training."""

    def run(self, job: Job) -> None:
        """Continue from what the run directory holds. Every rank calls it."""


@dataclass(frozen=True)
class Training:
    """How a fit went; it is stored in result.json."""

    steps: int
    epochs: int
    best_step: int
    best_epoch: int
    ended_by: str  # "epochs", "max_steps", "early_stopping" or "callback"
    skipped: int = 0  # updates whose loss was not finite


@dataclass(frozen=True)
class Result:
    objective: float  # a validation figure; lower is better
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]
    verdict: str
    training: Training
    details: dict[str, Any] = field(default_factory=dict)  # what the report draws


class Workload(Protocol):
    """Built as `Workload(model_class, model_config, prepared_data, job)`."""

    def stages(self) -> list[Stage]: ...

    def evaluate(self) -> Result:
        """Score the trained model and write its files. Only the head calls it."""

    @staticmethod
    def pool(folds: list[RunDir], parent: RunDir) -> Result:
        """One result from finished folds. Needed only where the data has a `folds` key."""
