"""What a model YAML names, and how a worker trains and scores it.

A model class has a `Config` and names its workload. The worker builds the workload, runs its
stages on every rank, and has the head evaluate it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.contract.result import Result
from trainshed.hardware.choice import Choice
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Emit
from trainshed.runs.metrics import append_row
from trainshed.runs.stopping import StopRequest

T = TypeVar("T")


class Ranks(Protocol):
    """The processes of one run. All of them must make the same exchanges, in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def is_head(self) -> bool:
        """Only the head, which is rank 0, writes to the run directory."""

    def sum(self, *values: float) -> list[float]:
        """Each value, summed over the ranks."""

    def from_head(self, value: T) -> T:
        """The head's value, on every rank. It must be plain data."""

    def to_head(self, value: T) -> list[T]:
        """On the head, the value of every rank; on the others, nothing."""


@dataclass(frozen=True)
class Job:
    """One attempt at a run, as one rank sees it."""

    run: RunDir
    config: RunConfig
    hardware: Choice
    attempt: int
    emit: Emit  # tells the supervisor of progress and checkpoints
    ranks: Ranks
    device: str = "cpu"  # as torch spells it
    stop: StopRequest = field(default_factory=StopRequest)

    def log(self, step: int, values: dict[str, float]) -> None:
        if self.ranks.is_head:
            append_row(self.run.metrics, self.attempt, step, values)


class Stage(Protocol):
    """One resumable part of a run: a fit by the engine, by Lightning or by plain code."""

    def run(self, job: Job) -> None:
        """Continue from what the run directory holds. Every rank calls it."""


class Workload(Protocol):
    """Built as `Workload(model_class, model_config, prepared_data, job)`."""

    def stages(self) -> Sequence[Stage]:
        """There are none for a model that learns nothing here."""

    def evaluate(self) -> Result:
        """Score the model, and write its files and its report's sections. Only the head does."""


class Pooling(Protocol):
    """A workload that supports `data.folds`."""

    @staticmethod
    def pool(folds: list[RunDir], parent: RunDir) -> Result:
        """One result from the finished folds. Its files go into `parent`."""


class Model(Protocol):
    """The class that a model YAML names. Both are attributes of the class itself."""

    @property
    def Config(self) -> type[Settings]: ...

    @property
    def workload(self) -> str:
        """A dotted name, so that checking a config need not import the workload."""


@runtime_checkable
class Checking(Protocol):
    """A model class that cannot train every run. Dry runs and sweeps ask it first."""

    @staticmethod
    def check(config: RunConfig) -> None:
        """Raise `UserError` for a run that this model cannot train."""
