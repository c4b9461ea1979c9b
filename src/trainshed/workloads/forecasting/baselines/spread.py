"""What the baselines share: samples of rows, and quantiles learnt from training errors."""

from collections.abc import Callable, Iterator

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats, Ints, Timeline
from trainshed.workloads.forecasting.forecasts import MEDIAN, QUANTILES

# From origins to [rows, horizon, quantiles], using nothing later than each origin.
Baseline = Callable[[Ints], Floats]
# From origins to [rows, horizon], or to [rows, 1] if all steps are alike.
Path = Callable[[Ints], Floats]

# With fewer training windows than this, a series borrows the shape of its errors from all series.
_ENOUGH_FOR_A_SHAPE = 2000
_WINDOW_STEPS_AT_ONCE = 500_000


def sample(rows: Ints, most: int) -> Ints:
    """The same rows in every run, in their order. Drawn at random: a stride could hit a season."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def chunks(panel: Panel, rows: Ints) -> Iterator[Ints]:
    """Parts whose windows fit in memory."""
    size = max(1, _WINDOW_STEPS_AT_ONCE // (panel.context + panel.horizon))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def timeline(panel: Panel) -> Timeline:
    return Timeline(panel.symbols, panel.symbol, panel.time, panel.time_zone)


def quantiles_by_series(panel: Panel, rows: Ints, values: Floats, enough: int) -> Floats:
    """[series, horizon, quantiles] of values [rows, horizon]; pooled for series with few rows."""
    table = np.tile(np.quantile(values, QUANTILES, axis=0).T, (len(panel.symbols), 1, 1))
    edges = np.searchsorted(panel.symbol[rows], np.arange(len(panel.symbols) + 1))
    for code in np.flatnonzero((np.diff(edges) >= enough) & (np.diff(edges) < len(rows))):
        table[code] = np.quantile(values[edges[code] : edges[code + 1]], QUANTILES, axis=0).T
    return table


def scaled(panel: Panel, train: Ints, scale: Path) -> Baseline:
    """A scale times the training quantiles of the target in units of that scale."""
    standardized = panel.actual(train) / scale(train)
    shape = quantiles_by_series(panel, train, standardized, _ENOUGH_FOR_A_SHAPE)
    return lambda rows: scale(rows)[..., None] * shape[panel.symbol[rows]]


def offsets(panel: Panel, train: Ints, errors: Path) -> Floats:
    """[series, horizon, quantiles] to add to a point forecast, which stays the median."""
    values = np.concatenate([errors(rows) for rows in chunks(panel, train)])
    table = quantiles_by_series(panel, train, values, _ENOUGH_FOR_A_SHAPE)
    side = np.sign(np.arange(len(QUANTILES)) - MEDIAN)
    return side * np.maximum(side * table, 0)


def floor(panel: Panel, train: Ints, moves: Floats) -> Floats:
    """For each row, a size far below its series' usual move: a scale while nothing moves."""
    sizes, series = np.abs(moves[train]), panel.symbol[train]
    total = np.bincount(series, sizes, len(panel.symbols))
    means = total / np.maximum(np.bincount(series, minlength=len(total)), 1)
    least = means[means > 0].min() if means.any() else 1e-9
    return 0.02 * np.maximum(means, least)[panel.symbol]
