"""New data as a panel, and the ways in which it may not suit a trained model."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from trainshed.contract.saved_model import Folder
from trainshed.errors import UserError, some, suggest
from trainshed.files.find import redact
from trainshed.market.assembly import TooFewRows
from trainshed.market.joins import COPY
from trainshed.market.labels import BUILT_IN
from trainshed.market.panel import Panel
from trainshed.runs.model_folder import Column
from trainshed.tables.frames import UNNAMED

logger = logging.getLogger(__name__)

_ALIKE = 1.15  # months differ by 11%, and days by 4% when the clocks change
_FEWEST_STEPS = 8


@runtime_checkable
class RestorableSource(Protocol):
    @classmethod
    def restore(cls, preprocessing: dict[str, Any], data: Any) -> Panel: ...


@dataclass(frozen=True)
class NewDataReader:
    source: type[RestorableSource]
    preprocessing: dict[str, Any]
    intervals: list[int | None]  # of each series in training

    @classmethod
    def of(
        cls,
        folder: Folder,
        source: str,
        preprocessing: dict[str, Any],
        intervals: list[int | None],
    ) -> Self:
        """Reading runs the source and any feature functions, so the folder must be trusted to."""
        for function in _named_functions(preprocessing["config"]):
            folder.require_trust(function)
        kind = folder.subclass(source, RestorableSource)  # type: ignore[type-abstract]
        names = map(COPY.format, range(len(preprocessing["config"].get("joins", ()))))
        files = {name: folder.content(name) for name in names}
        return cls(kind, preprocessing | {"files": files}, intervals)

    def with_joins(self, paths: str) -> Self:
        """`paths` has one for each joined file, between commas. An empty one stays as it is."""
        if not paths:
            return self
        config = self.preprocessing["config"]
        given = paths.split(",") if len(joins := config["joins"]) > 1 else [paths]
        if len(given) != len(joins):
            raise UserError(f"joins={redact(paths)}: give {len(joins)} paths, between commas.")
        joins = [join | {"path": path or None} for join, path in zip(joins, given, strict=True)]
        config = config | {"joins": joins}
        return replace(self, preprocessing=self.preprocessing | {"config": config})

    def read(
        self, data: Any, *, newest: bool, symbol: str, encoding: str = ""
    ) -> tuple[Panel, NDArray[np.int64]]:
        """The panel, and the rows to forecast from."""
        if encoding:
            config = self.preprocessing["config"] | {"encoding": encoding}
            told = replace(self, preprocessing=self.preprocessing | {"config": config})
            return told.read(data, newest=newest, symbol=symbol)
        trained = self.preprocessing["symbols"]
        panel = self._restore_as(symbol, data) if symbol else self._restore_as_named(data)
        if symbol or panel.symbols == [UNNAMED]:
            panel.symbols = list(trained)
        self._check_intervals(panel)
        rows = panel.rows("live")
        for warning in [*panel.warnings, *_renaming(panel, trained), *_shortfalls(panel, rows)]:
            logger.warning("%s", warning)
        if newest:
            rows = rows[np.diff(panel.symbol[rows], append=-1) != 0]
        return panel, rows

    def _restore(self, symbols: list[str], data: Any) -> Panel:
        return self.source.restore(self.preprocessing | {"symbols": symbols}, data)

    def _restore_as_named(self, data: Any) -> Panel:
        trained = self.preprocessing["symbols"]
        try:
            return self._restore(trained, data)
        except UserError:
            name = self._lone_name(data) if len(trained) > 1 else None
            if name is None or name in trained:
                raise
        problem = "The data names no symbol" if name == UNNAMED else f"{name} was not in training"
        raise UserError(
            f"{problem}, and the model tells {len(trained)} symbols apart. Say which of them this "
            f"series is: --symbol NAME, or symbol=NAME in Python. {suggest(name, trained)}".strip()
        )

    def _restore_as(self, symbol: str, data: Any) -> Panel:
        """The data's one series, whatever its name, in the place of a trained one."""
        trained = self.preprocessing["symbols"]
        if symbol not in trained:
            raise UserError(f"The model was not trained on {symbol}. {suggest(symbol, trained)}")
        name = self._lone_name(data) or symbol
        panel = self._restore([{symbol: name, name: symbol}.get(s, s) for s in trained], data)
        if panel.symbol[0] != panel.symbol[-1]:
            raise UserError(f"The data holds several series, so they cannot all be {symbol}.")
        return panel

    def _lone_name(self, data: Any) -> str | None:
        """A model of one series takes a series of any name, which is how the name is found."""
        try:
            return self._restore([UNNAMED], data).symbols[0]
        except TooFewRows:
            raise
        except UserError:
            return None

    def _check_intervals(self, panel: Panel) -> None:
        for name, steps, trained in zip(panel.symbols, _steps(panel), self.intervals, strict=True):
            usual = _usual_step(steps)
            if not (usual and trained):
                continue
            # Two bars a day have two common steps, and either may come first.
            if _share_near(steps, trained) > 0.6 * _share_near(steps, usual):
                continue
            problem = (
                f"The rows of {name} are {_span(usual)} apart, but the model was trained on rows "
                f"{_span(trained)} apart."
            )
            if _share_near(steps, usual) > 0.5:
                raise UserError(f"{problem} {_remedy(usual, trained)}")
            if not 0.5 < usual / trained < 2:  # uneven times, as of trades
                panel.warnings.append(problem)


def usual_steps(panel: Panel) -> list[int | None]:
    """Each series' usual step, in nanoseconds."""
    return [_usual_step(steps) for steps in _steps(panel)]


def bar_columns(panel: Panel) -> list[Column]:
    config = panel.preprocessing["config"]
    named = [name for name in (config["target"], *config["features"]) if isinstance(name, str)]
    own = [name for name in named if name not in (*BUILT_IN, "raw_close")]
    needed = dict.fromkeys(["open", "high", "low", "close", *own])
    optional = [name for name in ("volume", "adj_close") if name not in needed]
    return [
        Column(name="symbol", type="text", required=False),
        Column(name="time", type="time"),
        *(Column(name=name, type="number") for name in needed),
        *(Column(name=name, type="number", required=False) for name in optional),
        Column(name="contract", type="text", required=False),
    ]


def _named_functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from [node["_target_"]] if "_target_" in node else []
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _named_functions(child)


def _steps(panel: Panel) -> list[NDArray[Any]]:
    return [np.diff(panel.time[start:stop]) for start, stop in pairwise(panel.timeline.edges)]


def _usual_step(steps: NDArray[Any]) -> int | None:
    """The commonest step, which missing bars do not move; for uneven times, the median."""
    if len(steps) < _FEWEST_STEPS:
        return None
    values, counts = np.unique(steps, return_counts=True)
    return int(values[counts.argmax()] if counts.max() > 0.1 * len(steps) else np.median(steps))


def _share_near(steps: NDArray[Any], interval: int) -> float:
    return float(((interval / _ALIKE < steps) & (steps < interval * _ALIKE)).mean())


def _span(nanoseconds: int) -> str:
    units = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}
    span = timedelta(seconds=nanoseconds / 1e9)
    whole = (f"{span // size}{unit}" for unit, size in units.items() if span and not span % size)
    return next(whole, f"{nanoseconds / 1e9:g}s")


def _remedy(usual: int, trained: int) -> str:
    if usual > trained:
        return "Give it such rows, or train a model on these."
    return (
        "Resample them first; for bars: "
        f"trainshed inspect DATA data.resample={_span(trained)} --out bars.parquet"
    )


def _renaming(panel: Panel, trained: list[str]) -> list[str]:
    if panel.symbols == trained:
        return []
    return [f"The model was trained on {trained[0]}, and treats {panel.symbols[0]} as that series."]


def _shortfalls(panel: Panel, rows: NDArray[np.int64]) -> list[str]:
    """The panel itself warns when even its longest series is short."""
    lengths, names = np.diff(panel.timeline.edges), np.array(panel.symbols)
    forecast = np.bincount(panel.symbol[rows], minlength=len(names)) > 0
    short = forecast & (lengths < panel.history) & (lengths.max() >= panel.history)
    cases = {
        f"No forecast, since one needs {panel.context} rows": ~forecast & (lengths > 0),
        f"Fewer than the {panel.history} rows that a forecast draws on": short,
    }
    return [f"{what}: {some(names[which], 5)}." for what, which in cases.items() if which.any()]
