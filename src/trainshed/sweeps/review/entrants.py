"""The runs to compare, read from their folders, with the trials that were tried beside them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainshed.config.identity import flatten, is_circumstance
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import conceal
from trainshed.errors import UserError
from trainshed.report.evidence import Losses, Returns
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import SWEEP_FILE
from trainshed.runs.provenance import Data
from trainshed.sweeps.record import Record, Trial, read_record

# These may change between a run's attempts, yet they decide which model it ends with.
_ALSO_SETTINGS = ("epochs", "max_steps", "callbacks", "trainer.max_time")
_NO_SETTINGS = ("seed", "hardware.share")
_DEFINE_THE_TASK = ("kind", "target", "horizon", "split", "fold")


@dataclass(eq=False)
class Entrant:
    """A run or a trial, in any state. Only one with an `objective` is ranked."""

    run: RunDir
    name: str
    state: str
    error: str = ""
    epochs: int = 1  # each was a look at the validation split
    swept: dict[str, Any] = field(default_factory=dict)
    config: RunConfig | None = None
    data: Data | None = None
    result: dict[str, Any] = field(default_factory=dict)
    returns: Returns | None = None

    @property
    def objective(self) -> float | None:
        value = self.result.get("objective")
        return value if isinstance(value, int | float) and math.isfinite(value) else None

    @property
    def details(self) -> dict[str, Any]:
        return self.result.get("details", {})

    def metrics(self, split: str) -> dict[str, float | None]:
        found = self.result.get("metrics", {})
        return {key: value for key, value in found.items() if key.startswith(f"{split}/")}

    @cached_property
    def tree(self) -> dict[str, Any]:
        """The whole config, under dotted keys. A stored run may hold what now counts as secret."""
        return flatten(conceal(self.config.dump())) if self.config else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What it has in common with its other seeds."""
        swept = (key for key in self.swept if key.partition(".")[0] not in ("model", "data"))
        wanted = tuple(f"{key}." for key in (*_ALSO_SETTINGS, *swept))
        model = self.config and self.config.model
        aliases = [f"model.{alias}" for alias in model.aliases] if model else []
        return {
            key: value
            for key, value in self.tree.items()
            if key not in (*_NO_SETTINGS, *aliases)
            and (not is_circumstance(key) or f"{key}.".startswith(wanted))
        }

    @property
    def kind(self) -> frozenset[str]:
        """Workloads are told apart by what they measure."""
        return frozenset(self.metrics("val"))

    @cached_property
    def scored_on(self) -> str:
        """Equal for runs whose objectives can be compared."""
        if own := self.details.get("scored_on"):
            return str(own)
        data = self.data or Data(fingerprint="", summary={}, warnings=[])
        sizes = sorted(item for item in data.summary.items() if item[0].startswith(("val", "test")))
        task = [self.tree.get(f"data.{key}") for key in _DEFINE_THE_TASK]
        return repr([sorted(self.kind), data.fingerprint, sizes, task])


@dataclass(frozen=True)
class Entry:
    """Everything that was named, and the trials of the same sweeps that were not."""

    entrants: list[Entrant]
    left_out: list[Entrant]


def gather(places: Iterable[Path]) -> Entry:
    """Each place is the folder of a run or of a sweep."""
    named: dict[Path, Entrant] = {}
    sweeps: dict[Path, dict[Path, Entrant]] = {}

    def trials_in(folder: Path) -> dict[Path, Entrant]:
        if folder not in sweeps:
            sweeps[folder] = _trials(folder, read_record(folder))
        return sweeps[folder]

    for place in map(Path.resolve, places):
        if (place / SWEEP_FILE).exists():
            named |= trials_in(place)
        else:
            siblings = trials_in(place.parent) if (place.parent / SWEEP_FILE).exists() else {}
            named[place] = siblings.get(place) or _read(RunDir(place))
    others = [each for trials in sweeps.values() for at, each in trials.items() if at not in named]
    return Entry(list(named.values()), others)


def _trials(folder: Path, record: Record) -> dict[Path, Entrant]:
    """A sweep that lists no trials is older than the list."""
    found = (path.parent.name for path in sorted(folder.glob("*/status.json")))
    trials = record.trials or [Trial(folder=name, name=name) for name in found]
    return {folder / each.folder: _read(RunDir(folder / each.folder), each) for each in trials}


def _read(run: RunDir, trial: Trial | None = None) -> Entrant:
    """One damaged run must not hide the others."""
    entrant = Entrant(run, trial.name if trial else run.path.name, "not started")
    entrant.swept = trial.values if trial else {}
    if not run.exists():
        return entrant
    try:
        status = run.notice_loss()
        entrant.name, entrant.state, entrant.error = status.name, status.state, status.error or ""
        entrant.epochs = max(1, status.epoch)
        if trial and trial.pruned:
            entrant.state = "pruned"
        elif result := run.result():
            Losses.read(run)  # only to find damage; they are too large to keep
            entrant.config, entrant.data = run.config(), run.provenance().data
            entrant.returns, entrant.result = Returns.read(run), result
            entrant.state, entrant.epochs = "finished", _epochs(run, result)
    except UserError as error:
        entrant.state, entrant.error = "unreadable", str(error)
    return entrant


def _epochs(run: RunDir, result: dict[str, Any]) -> int:
    """A walk forward is ranked by its first fold."""
    with suppress(UserError):
        result = run.fold(0).result() or result
    return max(1, int(result.get("training", {}).get("epochs", 1)))
