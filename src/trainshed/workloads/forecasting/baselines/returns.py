"""Baselines for returns that forecast only their size: unconditional, EWMA, time-of-day EWMA."""

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import HOUR, MINUTE, Floats, Ints, stamps
from trainshed.workloads.forecasting.baselines.spread import (
    Baseline,
    floor,
    quantiles_by_series,
    scaled,
    timeline,
)

DECAY = 0.94  # RiskMetrics' value
_ENOUGH_FOR_A_SIZE = 100
_ROWS_IN_A_PERIOD = 100  # the day is cut no finer than leaves about this many training rows
_PRIOR_ROWS = 20  # the pull of each estimate towards a coarser one


def unconditional(panel: Panel, train: Ints) -> Baseline:
    table = quantiles_by_series(panel, train, panel.actual(train), _ENOUGH_FOR_A_SIZE)
    return lambda rows: table[panel.symbol[rows]]


def ewma(panel: Panel, train: Ints) -> Baseline:
    volatility = ewma_volatility(panel, train, panel.values)
    return scaled(panel, train, lambda rows: volatility[rows, None])


def ewma_time_of_day(panel: Panel, train: Ints) -> Baseline:
    """EWMA of returns without their daily pattern, times what usually follows this time of day.

    The pattern ahead is looked up by the origin's time, as the next bars' times are not yet known.
    """
    period, series = _period_of_day(panel, len(train)), panel.symbol
    plain = ewma_volatility(panel, train, panel.values)
    before = timeline(panel).previous(plain)
    own = _pattern(panel, train, period, panel.values[train, None] / before[train, None])
    volatility = ewma_volatility(panel, train, panel.values / own[series, period, 0])
    ahead = _pattern(panel, train, period, panel.actual(train) / volatility[train, None])
    return scaled(
        panel, train, lambda rows: volatility[rows, None] * ahead[series[rows], period[rows]]
    )


def is_intraday(panel: Panel, train: Ints) -> bool:
    return bool(np.median(panel.time[train + 1] - panel.time[train]) < 20 * HOUR)


def ewma_volatility(panel: Panel, train: Ints, returns: Floats) -> Floats:
    variance = timeline(panel).trailing(returns**2, np.log(0.5) / np.log(DECAY))
    return np.sqrt(np.maximum(variance, floor(panel, train, returns) ** 2))


def _period_of_day(panel: Panel, training_rows: int) -> Ints:
    """Which part of the day each row lies in, on the data's own clock."""
    minutes = np.clip(24 * 60 * _ROWS_IN_A_PERIOD / training_rows, 5, 60)
    width = next(each for each in (5, 10, 15, 30, 60) if each >= minutes) * MINUTE
    return stamps(panel.time, panel.time_zone).dt.time().to_physical().to_numpy() // width


def _pattern(panel: Panel, train: Ints, period: Ints, moves: Floats) -> Floats:
    """[series, periods, steps]: the mean size of moves [train, steps], relative to all periods."""
    sizes = np.abs(moves)
    sizes = np.minimum(sizes, np.quantile(sizes, 0.999, axis=0))
    sizes /= np.maximum(sizes.mean(axis=0), 1e-12)
    cells, shape = (panel.symbol[train], period[train]), (len(panel.symbols), period.max() + 1)
    total, count = np.zeros((*shape, sizes.shape[1])), np.zeros((*shape, 1))
    np.add.at(total, cells, sizes)
    np.add.at(count, cells, 1)
    pooled = (total.sum(axis=0) + _PRIOR_ROWS) / (count.sum(axis=0) + _PRIOR_ROWS)
    return (total + _PRIOR_ROWS * pooled) / (count + _PRIOR_ROWS)
