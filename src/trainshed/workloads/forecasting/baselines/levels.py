"""The naive baselines for targets other than returns: repeats of the past, and a constant."""

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import DAY, Floats, Ints
from trainshed.workloads.forecasting.baselines.spread import (
    Baseline,
    Path,
    floor,
    offsets,
    quantiles_by_series,
    sample,
    timeline,
)
from trainshed.workloads.forecasting.forecasts import MEDIAN

_LONGEST_HIDDEN_SEASON = 400


def last_value(panel: Panel, train: Ints) -> Baseline:
    return _with_interval(panel, train, _repeating(panel, 1))


def seasonal_naive(panel: Panel, train: Ints) -> Baseline:
    return _with_interval(panel, train, _repeating(panel, season(panel, train)))


def constant(panel: Panel, train: Ints) -> Baseline:
    """Each series' training median: about zero, for a column of returns."""
    medians = quantiles_by_series(panel, train, panel.values[train + 1, None], 1)[..., MEDIAN]
    steps = np.ones(panel.horizon)
    return _with_interval(panel, train, lambda rows: medians[panel.symbol[rows]] * steps)


def is_like_returns(panel: Panel, train: Ints) -> bool:
    """Whether the target lies about zero, or forgets its last value at once."""
    train = train[panel.varied[panel.symbol[train]]]
    now, then = panel.values[train], panel.values[train + 1]
    if not len(train) or abs(np.mean(now)) < 0.3 * np.std(now):
        return True
    medians = quantiles_by_series(panel, train, then[:, None], 1)[panel.symbol[train], 0, MEDIAN]
    return bool(np.abs(then - medians).sum() < np.abs(then - now).sum())


def season(panel: Panel, train: Ints) -> int:
    """In rows: a day, a week, a year or the strongest cycle, whichever was best in training."""
    longest = (panel.symbol == np.bincount(panel.symbol[train]).argmax()) & (
        panel.time < panel.boundaries.val
    )
    times, rows = panel.time[longest], sample(train, 5000)
    lengths = [_rows_in(times, days) for days in (1, 7, 365.25)]
    lengths.append(_strongest_cycle(panel.values[longest][-50_000:]))
    actual = panel.actual(rows)
    errors = {
        length: np.abs(actual - _repeating(panel, length)(rows)).mean()
        for length in lengths
        if 2 <= length <= len(times) // 3
    }
    return min(errors, key=errors.__getitem__, default=2)


def _rows_in(times: Ints, days: float) -> int:
    """How many rows a day, week or year has lately had."""
    counts = np.unique(times // int(days * DAY), return_counts=True)[1]
    return int(np.median(counts[-50:]))


def _strongest_cycle(values: Floats) -> int:
    """The lag at which changes are most alike, which finds a season that no calendar knows."""
    changes = np.diff(values)
    lags = range(2, min(_LONGEST_HIDDEN_SEASON, len(values) // 3))
    return max(lags, key=lambda lag: changes[lag:] @ changes[:-lag], default=0)


def _repeating(panel: Panel, length: int) -> Path:
    """Repeats the last `length` values; before a series has that many, the last one stands in."""
    back = np.arange(panel.horizon) % length - (length - 1)
    first = timeline(panel).edges

    def point(rows: Ints) -> Floats:
        source = rows[:, None] + back
        exists = source >= first[panel.symbol[rows], None]
        return panel.values[np.where(exists, source, rows[:, None])]

    return point


def _with_interval(panel: Panel, train: Ints, point: Path) -> Baseline:
    """Its errors, widened or narrowed by the size of the series' recent changes."""
    series = timeline(panel)
    moves = np.abs(panel.values - series.previous(panel.values))
    least = floor(panel, train, moves) * panel.varied[panel.symbol] + 1e-12
    scale = (series.trailing(moves, half_life=64) + least)[:, None]
    interval = offsets(panel, train, lambda rows: (panel.actual(rows) - point(rows)) / scale[rows])
    return lambda rows: panel.bounded(
        rows, point(rows)[..., None] + scale[rows, None] * interval[panel.symbol[rows]]
    )
