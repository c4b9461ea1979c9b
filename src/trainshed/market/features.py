"""The built-in features of bars. Each is causal, and none depends on the level of prices."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trainshed.market.calendar import Calendar
from trainshed.market.reading.bars import SAME_SYMBOL
from trainshed.market.scaling import Statistics
from trainshed.tables.arrays import Floats, Mask
from trainshed.tables.timeline import MEMORY, Timeline

# Half-lives, in bars.
FAST, MEDIUM, SLOW = 3, 16, 128

_LEAST_LIMIT = 0.019  # the narrowest daily bands are 2%, less a rounding to the tick
_SAME_MOVE = 0.02  # two moves to one limit differ by that rounding
_CLOSE = pl.col("close")


class BarFeatures:
    """Volatility is split in two: what is `typical` of the slot, times a trailing `volatility`."""

    def __init__(self, frame: pl.DataFrame, timeline: Timeline, stats: Statistics) -> None:
        self._frame, self._timeline = frame, timeline
        self.returns = self._move_to("close")
        activity = self._activity()
        self.calendar = Calendar(timeline, stats, activity)
        self.typical = np.maximum(self.calendar.typical("volatility", activity), 0.1)
        self._usual = self.typical.astype(np.float32)[self.calendar.slot]
        # Keeps the scale away from zero while a price stands still.
        self._floor = stats.learn("least_volatility", self._least_volatility)
        self.volatility = self.volatility_of(self.returns)

    def volatility_of(self, returns: Floats) -> Floats:
        medium, slow = (self._variance(half_life, returns) for half_life in (MEDIUM, SLOW))
        return np.sqrt(0.85 * medium + 0.15 * slow)

    def scaled_returns(self) -> Floats:
        return self._in_units(self.returns)

    def columns(self) -> Iterator[tuple[str, Floats]]:
        """Made one at a time, to keep memory low."""
        yield "gap", self._in_units(self._move_to("open"))
        yield from self._ranges()
        for name, half_life in (("fast", FAST), ("slow", SLOW)):
            variance = self._variance(half_life, self.returns)
            yield f"volatility_{name}", np.log(np.sqrt(variance) / self.volatility)
        yield "volatility_level", np.log(self.volatility)
        yield "trend", self._timeline.trailing(self.returns, MEDIUM) / self.volatility
        if 1 < self.calendar.cycle.per_day <= MEMORY // 5:
            yield "next_slot_lately", self._next_slot_lately()
        yield "relative_volume", self._relative_volume()
        yield "time_since_last_bar", np.log(self.calendar.elapsed())
        yield "missing_bars", np.log1p(self.calendar.missing())

    def bar_volatility(self) -> Floats:
        """Each bar's own volatility: its opening gap with Parkinson's estimate from its range."""
        inside = np.log(self._price("high") / self._price("low")) ** 2 / (4 * np.log(2))
        return np.sqrt(self._move_to("open") ** 2 + inside)

    def _ranges(self) -> Iterator[tuple[str, Floats]]:
        top, bottom = np.maximum(self._move_to("high"), 0), np.minimum(self._move_to("low"), 0)
        true_range = top - bottom
        place = (self.returns - bottom + 1e-9) / (true_range + 2e-9)
        del top, bottom
        yield "close_in_range", place
        yield "range", np.log(self._in_units(true_range) + 0.1)
        true_range /= self._usual
        for name, half_life in (("fast", FAST), ("medium", MEDIUM)):
            mean = self._timeline.trailing(true_range, half_life)
            yield f"range_{name}", np.log(mean / self.volatility + 0.1)

    def _relative_volume(self) -> Floats:
        """Volume against its trailing mean, less what is typical of the slot."""
        volume = self._frame["volume"].cast(pl.Float64).to_numpy()
        present = np.isfinite(volume) & (volume >= 0)
        volume = np.where(present, volume, 0)
        mean = self._timeline.trailing(volume, SLOW // 2)
        present &= mean > 1e-12
        ratio = np.log(np.divide(volume, mean, out=np.ones(len(mean)), where=present) + 0.05)
        ratio -= self.calendar.typical("volume", ratio)[self.calendar.slot]
        ratio[~present] = np.nan
        return ratio

    def _next_slot_lately(self) -> Floats:
        """How large returns have lately been at the next bar's time of day: the pattern drifts."""
        size = np.abs(self.returns) / self._usual
        mean = self._timeline.trailing(size, SLOW) + self._floor
        per_day = self.calendar.cycle.per_day
        own, coming = self.calendar.slot % per_day, self.calendar.next_slot() % per_day
        total, count = self._timeline.recent_sums(size, own, coming)
        return np.log((total / mean + 3) / (count + 3))

    def _activity(self) -> Floats:
        """The size of each return, against that of the returns before it."""
        size = np.abs(self.returns)
        return np.minimum(size / np.maximum(self._timeline.trailing(size, SLOW), 1e-12), 20)

    def _least_volatility(self, train: Mask) -> float:
        moves = np.abs(self.returns[train])
        return 0.02 * float(np.median(moves[moves > 0])) if moves.any() else 1e-6

    def _variance(self, half_life: float, returns: Floats) -> Floats:
        variance = self._timeline.trailing((returns / self._usual) ** 2, half_life)
        return np.maximum(variance, self._floor**2, out=variance)

    def _in_units(self, move: Floats) -> Floats:
        return np.clip(move / self.volatility / self._usual, -10, 10)

    def _move_to(self, name: str) -> Floats:
        """The log return from the close before to this bar's price; a first bar has its open."""
        before = self._timeline.previous(self._price("close"), first=self._price("open"))
        return np.log(self._price(name) / before)

    def _price(self, name: str) -> Floats:
        return self._frame[name].cast(pl.Float64).to_numpy()


def fillable(frame: pl.DataFrame) -> tuple[Mask, Mask]:
    """For each bar, whether one can buy at its open, and whether one can sell.

    No order is filled at a price that is locked at its limit, or where nothing trades. Files do not
    state limits, so a lock is told from the bar itself and those before it.
    """
    one_price = pl.col("high") == pl.col("low")
    if not frame.select(one_price.any()).item():
        return (free := pl.repeat(True, len(frame), eager=True).to_numpy()), free
    move, volume = pl.col("move"), pl.col("volume")
    # Closes alone have no range to lose, so there only a repeat of the same move shows a limit.
    repeats = SAME_SYMBOL & ((move / pl.col("move_before") - 1).abs() < _SAME_MOVE)
    wanders = one_price & move.abs().is_between(0, _LEAST_LIMIT, closed="none")
    lost_range = _so_far(~one_price) & ~_since(wanders, ~one_price | ~SAME_SYMBOL)
    stuck = one_price & (lost_range | repeats)
    halted = one_price & (volume == 0) & _so_far(volume > 0)
    up = stuck & (move > _LEAST_LIMIT) & _is_highest(pl.col("high").log())
    down = stuck & (move < -_LEAST_LIMIT) & _is_highest(-pl.col("low").log())
    buy, sell = ((side | halted).fill_null(False).not_() for side in (up, down))
    found = _with_daily_moves(frame).select(buy=buy, sell=sell).collect()
    return found["buy"].to_numpy(), found["sell"].to_numpy()


def _with_daily_moves(frame: pl.DataFrame) -> pl.LazyFrame:
    """Limits count from the last close of the day before."""
    date = pl.col("time").dt.date()
    starts = ~SAME_SYMBOL | (date != date.shift())
    reference = pl.when(SAME_SYMBOL).then(_CLOSE.shift()).otherwise(pl.col("open"))
    move = _CLOSE / pl.when(starts).then(reference).forward_fill() - 1
    before = pl.when(starts).then(move.shift()).forward_fill()
    return frame.lazy().with_columns(day=starts.cum_sum(), move=move, move_before=before)


def _is_highest(logs: pl.Expr) -> pl.Expr:
    """Of its day so far. Lifting each day above the last spares a slow grouping."""
    lifted = logs + 100.0 * pl.col("day")
    return lifted == lifted.cum_max()


def _so_far(condition: pl.Expr) -> pl.Expr:
    return _since(condition, ~SAME_SYMBOL)


def _since(condition: pl.Expr, start: pl.Expr) -> pl.Expr:
    """Whether it has held since the latest start."""
    return pl.when(condition).then(True).when(start).then(False).forward_fill()
