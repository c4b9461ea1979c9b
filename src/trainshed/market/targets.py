"""How a target is put on a scale of about one, from nothing later than the window's origin."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.tables.timeline import Timeline


class Target(Protocol):
    """`rows` are origins. Actual values are [rows, horizon]; quantiles add a last axis."""

    def actual(self, rows: Ints) -> Floats: ...

    def scaled(self, rows: Ints) -> tuple[Floats | None, Floats]:
        """The history (None if the stored column serves) and the labels."""

    def unscale(self, rows: Ints, scaled: Floats) -> Floats: ...


class Runs:
    """The values just before and after each origin."""

    def __init__(self, values: Floats, context: int, horizon: int) -> None:
        self._values, self._steps = values, np.arange(1, horizon + 1)
        self._past = sliding_window_view(values, context)
        self._context = context

    def past(self, rows: Ints) -> Floats:
        return self._past[rows - (self._context - 1)]

    def future(self, rows: Ints) -> Floats:
        return self._values.take(rows[:, None] + self._steps, mode="clip")


@dataclass(frozen=True)
class Returns:
    """Sums of one-step returns, in units of the volatility expected over those steps."""

    runs: Runs
    volatility: Floats  # trailing, for each row
    slot: Ints
    growth: Floats  # [slots, horizon]: the square root of h, had all slots the same volatility

    def actual(self, rows: Ints) -> Floats:
        return self.runs.future(rows).cumsum(axis=1)

    def scaled(self, rows: Ints) -> tuple[None, Floats]:
        return None, self.actual(rows) / self._scale(rows)

    def unscale(self, rows: Ints, scaled: Floats) -> Floats:
        return scaled * self._scale(rows)[..., None]

    def _scale(self, rows: Ints) -> Floats:
        return self.volatility[rows, None] * self.growth[self.slot[rows]]


@dataclass(frozen=True)
class Levels:
    """Distances from the window's own mean, in units of its own spread, so drift does no harm."""

    runs: Runs
    symbol: Ints
    least: Floats  # for each series: added to the spread, as a window may be flat; or 0

    def actual(self, rows: Ints) -> Floats:
        return self.runs.future(rows)

    def scaled(self, rows: Ints) -> tuple[Floats, Floats]:
        centred, centre, spread = self._window(rows)
        return _over(centred, spread), _over(self.actual(rows) - centre, spread)

    def unscale(self, rows: Ints, scaled: Floats) -> Floats:
        _, centre, spread = self._window(rows)
        return scaled * spread[..., None] + centre[..., None]

    def _window(self, rows: Ints) -> tuple[Floats, Floats, Floats]:
        past = self.runs.past(rows)
        centre = past.mean(axis=1, keepdims=True)
        past -= centre
        variance = np.einsum("ij,ij->i", past, past) / past.shape[1]
        variance[variance < (1e-14 * centre[:, 0]) ** 2] = 0  # only the rounding of the mean
        return past, centre, np.sqrt(variance + self.least[self.symbol[rows]] ** 2)[:, None]


@dataclass(frozen=True)
class Ratios:
    """For skewed sizes such as volume: the logarithm of the ratio to the window's own mean."""

    runs: Runs
    symbol: Ints
    least: Floats  # for each series: added to the mean, as a window may be all zeros
    spread: Floats  # for each series: the standard deviation of such logarithms in training

    OFFSET = 0.05  # gives zero a logarithm

    def actual(self, rows: Ints) -> Floats:
        return self.runs.future(rows)

    def scaled(self, rows: Ints) -> tuple[Floats, Floats]:
        past, mean = self._window(rows)
        spread = self.spread[self.symbol[rows], None].astype(np.float32)
        return self.log(_over(past, mean)) / spread, self.log(
            _over(self.actual(rows), mean)
        ) / spread

    def unscale(self, rows: Ints, scaled: Floats) -> Floats:
        logs = np.minimum(scaled * self.spread[self.symbol[rows], None, None], 50)
        ratio = np.exp(logs) * (1 + self.OFFSET) - self.OFFSET
        return np.maximum(ratio, 0) * self._window(rows)[1][..., None]

    def _window(self, rows: Ints) -> tuple[Floats, Floats]:
        past = np.maximum(self.runs.past(rows), 0)
        return past, (past.mean(axis=1) + self.least[self.symbol[rows]])[:, None]

    @classmethod
    def log(cls, ratio: Floats) -> Floats:
        return np.log((np.maximum(ratio, 0).astype(np.float32) + cls.OFFSET) / (1 + cls.OFFSET))


def _over(values: Floats, scale: Floats) -> Floats:
    """A window without a scale is forecast to stay as it is, and teaches nothing."""
    return values / np.where(scale > 0, scale, np.inf)


def is_size(values: Floats, timeline: Timeline, train: Mask) -> bool:
    """Whether every series is positive with a long right tail, like a variance or a turnover."""
    for _, rows in timeline.spans():
        seen = values[rows][train[rows] & np.isfinite(values[rows])]
        if len(seen) > 1 and (
            seen.min() <= 0 or ((seen - seen.mean()) ** 3).mean() <= 2 * seen.std() ** 3
        ):
            return False
    return True
