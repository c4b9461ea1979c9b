"""When rows usually come, learnt from training data.

Time is cut into slots that repeat: those of a week for intraday data, and otherwise the days of
28 years, after which weekdays and dates repeat together. The times of coming rows are projected
from the slots that are usually open. They are never read from later rows, which would give away
halts, holidays and minutes without a trade.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.tables.timeline import DAY, HOUR, MINUTE, stamps

_WIDTHS = [minutes * MINUTE for minutes in range(1, 721) if 1440 % minutes == 0]
_MONDAY = -3 * DAY  # the last one before 1970
_YEAR = 365.25
# Vendors stamp in UTC, while sessions follow an exchange's summer time.
_CLOCKS = ("America/New_York", "Europe/London", "Australia/Sydney")
# A slot is open if it has at least this share of the rows that a busy one has.
_OPEN = 0.25


@dataclass(frozen=True)
class Cycle:
    """The slots for data that usually has a row every `interval` nanoseconds."""

    interval: int

    @property
    def intraday(self) -> bool:
        return self.interval < 20 * HOUR

    @cached_property
    def width(self) -> int:
        fitting = [width for width in _WIDTHS if width <= 1.05 * self.interval]
        return max(fitting, default=MINUTE) if self.intraday else DAY

    @property
    def per_day(self) -> int:
        return DAY // self.width

    @property
    def size(self) -> int:
        return 7 * self.per_day if self.intraday else int(28 * _YEAR)

    def count(self, time: Ints, clock: str | None) -> Ints:
        """Whole slots since a Monday's midnight on the `clock`."""
        if clock:
            time = stamps(time, clock).dt.replace_time_zone(None).to_physical().to_numpy()
        return (time - _MONDAY) // self.width

    def hops(self, horizon: int) -> Ints:
        """How many open slots ahead each of the next rows lies."""
        pace = self.interval / self.width
        months = self.interval / (_YEAR / 12 * DAY)
        if abs(pace - 1) < 0.05:
            pace = 1
        elif abs(months - max(round(months), 1)) < 0.1:
            pace = round(months) * _YEAR / 12
        return np.rint(pace * np.arange(1, horizon + 1)).astype(np.int64)

    def groupings(self) -> list[Ints]:
        """Ways to pool the slots, from coarse to fine."""
        slots = np.arange(self.size)
        if not self.intraday:
            return [slots % 7]
        if self.width >= HOUR:
            return [slots % self.per_day, slots]
        hours = slots * self.width // HOUR
        return [hours % 24, slots % self.per_day, hours, slots]

    def waves(self, *, yearly: bool) -> dict[str, Floats]:
        """The place of each slot in its day, week or year, as a sine and a cosine."""
        days = np.arange(self.size) / self.per_day
        periods = {"day": 1.0} if self.intraday else {}
        if self.interval < 6 * DAY:
            periods["week"] = 7
        if not self.intraday and (yearly or not periods):
            periods["year"] = _YEAR
        return {
            f"{name}_{wave.__name__}": np.sqrt(2) * wave(2 * np.pi * days / period)
            for name, period in periods.items()
            for wave in (np.sin, np.cos)
        }


def best_clock(cycle: Cycle, time: Ints, activity: Floats, zone: str | None) -> str | None:
    """The clock on which the day's pattern is sharpest; the data's own unless clearly beaten."""
    if not cycle.intraday:
        return zone

    def sharpness(clock: str | None) -> float:
        totals = np.bincount(cycle.count(time, clock) % cycle.per_day, activity)
        return float(totals @ totals)

    scores = {clock: sharpness(clock) for clock in _CLOCKS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 1.005 * sharpness(zone) else zone


def open_slots(cycle: Cycle, counts: Ints) -> Mask:
    """Which slots usually have a row, given the slot counts of the training rows."""
    if cycle.interval > 1.5 * DAY:
        return np.ones(cycle.size, bool)
    rows = np.bincount(counts % cycle.size, minlength=cycle.size)
    laps, rest = divmod(int(counts.max() - counts.min()) + 1, cycle.size)
    chances = laps + ((np.arange(cycle.size) - counts.min()) % cycle.size < rest)
    groupings = cycle.groupings()
    is_open = np.ones(cycle.size, bool)
    # Single minutes of the week are too noisy in a thin market: judge hours, and minutes of a day.
    for group in groupings[1:3] if len(groupings) > 2 else groupings[-1:]:
        seen, possible = np.bincount(group, rows), np.bincount(group, chances * is_open)
        share = seen / np.maximum(possible, 1)
        is_open &= ((share >= _OPEN * np.quantile(share[seen > 0], 0.75)) | (possible == 0))[group]
    return is_open if is_open.any() else rows > 0


def coming(is_open: Mask, hops: Ints) -> Ints:
    """[slots, hops]: the slots in which the next rows are expected."""
    opened = np.flatnonzero(is_open)
    return opened[(np.cumsum(is_open)[:, None] + hops - 1) % len(opened)]


def pauses(is_open: Mask) -> Ints:
    """How many closed slots come right before each slot."""
    opened = np.flatnonzero(is_open)
    before = opened[(np.cumsum(is_open) - is_open - 1) % len(opened)]
    return (np.arange(len(is_open)) - before - 1) % len(is_open)


def profile(cycle: Cycle, slots: Ints, values: Floats) -> Floats:
    """The typical value in each slot. A difference counts only as far as it stands out of noise."""
    typical = np.full(cycle.size, values.mean())
    rows = np.bincount(slots, minlength=cycle.size)
    totals = np.bincount(slots, values, cycle.size)
    squares = np.bincount(slots, values**2, cycle.size)
    for group in cycle.groupings():
        count = np.bincount(group, rows)
        excess = np.bincount(group, totals - rows * typical) / np.maximum(count, 1)
        between = float(count @ excess**2)
        within = float((squares - 2 * typical * totals + rows * typical**2).sum()) - between
        groups = int(np.count_nonzero(count))
        if groups == len(values):
            continue
        noise = max(within, 0) / (len(values) - groups)
        signal = max(between - groups * noise, 0) / len(values)
        typical += (excess * signal * count / np.maximum(signal * count + noise, 1e-300))[group]
    return typical
