"""What a worker hands to a workload, and what it gets back."""

from dataclasses import dataclass, field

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
