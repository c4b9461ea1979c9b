"""What `trainshed evaluate` asks of a saved model: first its test data, and then a result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from trainshed.config.identity import is_same
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import reveal
from trainshed.config.validation import validate
from trainshed.contract.result import Result
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import Data


@dataclass(frozen=True)
class Request:
    source: RunDir  # the run that trained the model
    config: RunConfig  # that run's with the user's changes, and with its secrets
    trained: RunConfig  # that run's own, likewise
    tested: Result  # and its result
    since: str | None = None  # the first date to score, if the user chose it
    traded: Result | None = None  # the result of the backtest that was named in the model's place

    @property
    def name(self) -> str:
        assert self.config.model
        return self.config.model.name

    @cached_property
    def changed(self) -> dict[str, Any]:
        """The keys under `data` that differ from training's, such as `path`."""
        before, now = self.trained.data.settings, self.config.data.settings
        return {key: value for key, value in now.items() if not is_same(before.get(key), value)}


def revealed(config: RunConfig) -> RunConfig:
    return validate(RunConfig, reveal(config.dump()))


class PreparedTest(NamedTuple):
    data: Data  # what is scored. With the same fingerprint, the result would be the same
    score: Callable[[RunDir], Result]  # it writes the files and the sections, as in training
