"""The runs' validation losses and returns, lined up on the rows that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from trainshed.market.timeline import Floats
from trainshed.report.evidence import Losses
from trainshed.sweeps.review.entrants import Entrant

_KEYS = ["series", "time"]
_MOST_BLOCKS = 1000  # more times are summed in blocks, which bounds the cost of resampling


class Lined(NamedTuple):
    """Sums of losses for each time, or block of times."""

    losses: Floats  # [times, groups]: the mean of each group's seeds
    overlap: int
    baseline: Floats | None = None
    baseline_name: str = ""


def shared_losses(runs: Sequence[Entrant]) -> dict[Entrant, float] | None:
    """Each run's mean loss on the examples that all have; None if all have the same.

    A longer context has no forecast for the first rows of a series that starts late.
    """
    shared, most = _shared_rows(runs)
    if shared is None or len(shared) == most:
        return None
    return {run: float(_on(shared, run).table["loss"].to_numpy().mean()) for run in runs}


def lined_losses(groups: Sequence[Sequence[Entrant]], first: Entrant) -> Lined | None:
    """Beside the baseline of the run `first`. None unless every run kept its losses."""
    shared, _ = _shared_rows([run for group in groups for run in group])
    if shared is None:
        return None
    time = shared["time"].rank("dense").to_numpy().astype(np.int64) - 1
    size = math.ceil((time.max() + 1) / _MOST_BLOCKS)

    def sums(losses: Losses, column: str) -> Floats:
        return np.bincount(time // size, losses.table[column].to_numpy()).astype(np.float64)

    means = [np.mean([sums(_on(shared, run), "loss") for run in group], axis=0) for group in groups]
    own = _on(shared, first)
    overlap = math.ceil(own.overlap / size)
    return Lined(np.column_stack(means), overlap, sums(own, "baseline"), own.baseline)


def lined_returns(groups: Sequence[Sequence[Entrant]], *, by_sharpe: bool) -> Lined:
    """Minus the daily returns; for Sharpe ratios, in units of each run's own deviation."""
    tables = {run: run.returns.table for group in groups for run in group if run.returns}
    days = pl.concat(table.select("day") for table in tables.values()).unique().sort("day")

    def losses(run: Entrant) -> Floats:
        net = days.join(tables[run], "day", "left", maintain_order="left")["net"].fill_null(0)
        values = net.to_numpy()
        return -values / ((by_sharpe and values.std()) or 1)

    means = [np.mean([losses(run) for run in group], axis=0) for group in groups]
    return Lined(np.column_stack(means), overlap=1)


def _shared_rows(runs: Sequence[Entrant]) -> tuple[pl.DataFrame | None, int]:
    """Also the most rows that a run has. One file is in memory at a time."""
    shared, most = None, 0
    for run in runs:
        if not (losses := Losses.read(run.run)):
            return None, 0
        rows, most = losses.table.select(_KEYS), max(most, len(losses.table))
        if shared is None or rows.equals(shared):
            shared = rows
        else:
            shared = shared.join(rows, _KEYS, "semi", maintain_order="left")
    return (shared if shared is not None and len(shared) else None), most


def _on(rows: pl.DataFrame, run: Entrant) -> Losses:
    losses = Losses.read(run.run)
    assert losses
    table = rows.join(losses.table, _KEYS, "left", maintain_order="left")
    return Losses(table, losses.baseline, losses.overlap)
