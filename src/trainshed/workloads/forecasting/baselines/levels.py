"""The naive baselines for targets other than returns: the last value, and the last season's."""

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import DAY, Floats, Ints
from trainshed.workloads.forecasting.baselines.spread import (
    Baseline,
    Path,
    floor,
    offsets,
    sample,
    timeline,
)

_LONGEST_HIDDEN_SEASON = 400


def last_value(panel: Panel, train: Ints) -> Baseline:
    return _with_interval(panel, train, _repeating(panel, 1))


def seasonal_naive(panel: Panel, train: Ints) -> Baseline:
    return _with_interval(panel, train, _repeating(panel, season(panel, train)))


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
    """The training errors, widened or narrowed by the size of the series' recent changes."""
    series = timeline(panel)
    moves = np.abs(panel.values - series.previous(panel.values))
    scale = (series.trailing(moves, half_life=64) + floor(panel, train, moves))[:, None]
    interval = offsets(panel, train, lambda rows: (panel.actual(rows) - point(rows)) / scale[rows])
    return lambda rows: point(rows)[..., None] + scale[rows, None] * interval[panel.symbol[rows]]
