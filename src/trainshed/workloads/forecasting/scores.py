"""How good forecasts were. Pure functions of `Forecasts`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from trainshed.market.timeline import Floats
from trainshed.workloads.forecasting.forecasts import MEDIAN, QUANTILES, Forecasts

NOMINAL_COVERAGE = QUANTILES[-1] - QUANTILES[0]
LEAST_SYMBOLS_TO_RANK = 10


@dataclass(frozen=True)
class Scores:
    """Sums of one forecaster's measures: `pinball`, `mse`, `mae`, `coverage` and `width`."""

    by_cell: dict[str, Floats]  # [symbols, horizon]
    by_time: dict[str, Floats]  # over all symbols and steps, which pools what moves together
    windows: Floats  # of each symbol
    below: Floats  # the share of outcomes under each quantile
    rank_ic: Floats | None  # at each time with enough symbols

    def overall(self, measure: str) -> float:
        return float(self.by_horizon(measure).mean())

    def by_horizon(self, measure: str) -> Floats:
        return self.by_cell[measure].sum(axis=0) / self.windows.sum()

    def by_symbol(self, measure: str) -> Floats:
        return self.by_cell[measure].mean(axis=1) / self.windows


def score(forecasts: Forecasts, quantiles: Floats, *, ranked: bool = False) -> Scores:
    windows = np.bincount(forecasts.symbol)
    by_cell, by_time = {}, {}
    for name, values in _measures(forecasts.actual, quantiles):
        by_cell[name] = np.add.reduceat(values, windows.cumsum() - windows, dtype=np.float64)
        by_time[name] = forecasts.by_time(values)
    below = np.array([np.mean(forecasts.actual < each) for each in np.moveaxis(quantiles, -1, 0)])
    ranks = rank_ic(forecasts, quantiles[..., MEDIAN]) if ranked else None
    return Scores(by_cell, by_time, windows.astype(np.float64), below, ranks)


def pinball(actual: Floats, quantiles: Floats) -> Floats:
    """[windows, horizon]: the mean over the quantiles."""
    total = np.zeros(actual.shape)
    for index, level in enumerate(QUANTILES):
        error = actual - quantiles[..., index]
        total += error * (level - (error < 0))
    return total / len(QUANTILES)


def _measures(actual: Floats, quantiles: Floats) -> Iterator[tuple[str, Floats]]:
    """Made one at a time, to keep memory low."""
    low, high = quantiles[..., 0], quantiles[..., -1]
    yield "pinball", pinball(actual, quantiles)
    yield "mse", (actual - quantiles[..., MEDIAN]) ** 2
    yield "mae", np.abs(actual - quantiles[..., MEDIAN])
    yield "coverage", ((low <= actual) & (actual <= high)).astype(np.float64)
    yield "width", high - low


def rank_ic(forecasts: Forecasts, median: Floats) -> Floats | None:
    """At each time, Spearman's correlation across symbols of forecast and outcome, over all steps.

    A forecast that is the same for every symbol ranks nothing, and counts as zero.
    """
    enough = np.bincount(forecasts.time)[forecasts.time] >= LEAST_SYMBOLS_TO_RANK
    if not enough.any():
        return None
    correlation = pl.corr("median", "actual", method="spearman").fill_nan(0).fill_null(0)
    steps = [
        pl.DataFrame({"time": forecasts.time, "median": ours, "actual": actual})
        .filter(enough)
        .group_by("time")
        .agg(ic=correlation)
        .sort("time")["ic"]
        for ours, actual in zip(median.T, forecasts.actual.T, strict=True)
    ]
    return np.mean(steps, axis=0)


def overlap(forecasts: Forecasts) -> int:
    """How many of the pooled times a horizon spans: more, if the symbols keep different hours."""
    windows = np.bincount(forecasts.symbol)
    last = windows.cumsum() - 1
    spans = forecasts.time[last] - forecasts.time[last - windows + 1] + 1
    return round(forecasts.horizon * int(spans.sum()) / int(windows.sum()))


def skill(ours: float, theirs: float) -> float:
    """The share by which our loss is lower."""
    return 1 - ours / theirs if theirs else math.nan
