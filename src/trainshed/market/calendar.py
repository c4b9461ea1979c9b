"""The schedules of all series as look-up tables over slots, which makes known inputs cheap."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trainshed.market.fitting import Fit
from trainshed.market.schedule import Cycle, best_clock, coming, open_slots, pauses, profile
from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.tables.timeline import DAY, Timeline

# Up to this many series each get their own schedule; more share one.
_MOST_SCHEDULES = 16
_LEAST_ROWS = 200


class Calendar:
    """Each row's `slot`: an index into tables that hold every schedule's slots, one after another.

    `activity` is any non-negative measure of how busy each row is.
    """

    def __init__(self, timeline: Timeline, fit: Fit, activity: Floats) -> None:
        self._timeline, self._fit = timeline, fit
        self.cycle = Cycle(fit.learn("interval", self._interval))
        self._schedule = np.array(fit.learn("schedule_of_series", self._assign))
        self._learnt = fit.learn("schedules", lambda train: self._schedules(train, activity))
        self.is_open = opened(self._learnt)
        self.slot = np.empty(len(timeline.time), np.int32)
        for code, rows in timeline.spans():
            index = self._schedule[code]
            counts = self.cycle.count(timeline.time[rows], self._learnt[index]["clock"])
            self.slot[rows] = index * self.cycle.size + counts % self.cycle.size

    def elapsed(self) -> Floats:
        """Time since the row before, in usual intervals."""
        time = self._timeline.time
        steps = (time - self._timeline.previous(time)) / self.cycle.interval
        return np.where(steps > 0, steps, 1).astype(np.float32)

    def next_slot(self) -> Ints:
        """The slot in which each row's successor is expected."""
        return slots_ahead(self._fit.learnt, 1)[self.slot, 0]

    def missing(self) -> Floats:
        """How many rows the schedule expected since the row before, that did not come."""
        size, pace = self.cycle.size, self.cycle.interval / self.cycle.width
        opens = np.cumsum(self.is_open, axis=1, dtype=np.int32)
        rank, per_cycle = opens.ravel()[self.slot], opens[:, -1].repeat(size)[self.slot]
        slots = self.elapsed() * np.float32(pace)
        opened = (rank - self._timeline.previous(rank)) % per_cycle + slots // size * per_cycle
        return np.maximum(np.rint(np.minimum(opened, slots) / pace) - 1, 0)

    def typical(self, name: str, values: Floats) -> Floats:
        """A table of what `values` usually are in each slot, in training."""

        def compute(train: Mask) -> list[list[float]]:
            tables = [
                profile(self.cycle, self._slots(rows, index), values[rows])
                for index, rows in enumerate(self._members(train))
            ]
            week = 7 * self.cycle.per_day
            return [table[:week].round(4).tolist() for table in tables]

        weeks = self._fit.learn(f"typical/{name}", compute)
        return np.concatenate([np.resize(week, self.cycle.size) for week in weeks])

    def tables(self, *, yearly: bool) -> dict[str, Floats]:
        """The inputs that follow from the slot alone."""
        waves = self.cycle.waves(yearly=yearly)
        tables = {name: np.tile(wave, len(self.is_open)) for name, wave in waves.items()}
        if not self.is_open.all():
            closed = np.concatenate([pauses(is_open) for is_open in self.is_open])
            tables["after_break"] = np.log1p(closed) / np.log1p(closed.max()) * 3
        return tables

    def _slots(self, rows: Mask, index: int) -> Ints:
        """The slots of `rows` on the clock of one schedule."""
        time = self._timeline.time[rows]
        return self.cycle.count(time, self._learnt[index]["clock"]) % self.cycle.size

    def _interval(self, train: Mask) -> int:
        time = self._timeline.time
        steps = (time - self._timeline.previous(time))[train]
        steps = steps[steps > 0]
        return int(np.quantile(steps, 0.5, method="lower")) if len(steps) else DAY

    def _assign(self, train: Mask) -> list[int]:
        """Schedule 0 is learnt from all series; it serves those that get none of their own."""
        rows = np.bincount(self._timeline.symbol[train], minlength=len(self._timeline.symbols))
        own = (rows >= _LEAST_ROWS) & (1 < len(rows) <= _MOST_SCHEDULES)
        return [int(index) for index in np.cumsum(own) * own]

    def _members(self, train: Mask) -> Iterator[Mask]:
        yield train
        for code in np.flatnonzero(self._schedule):
            yield train & (self._timeline.symbol == code)

    def _schedules(self, train: Mask, activity: Floats) -> list[dict[str, Any]]:
        schedules = []
        for rows in self._members(train):
            time = self._timeline.time[rows]
            clock = best_clock(self.cycle, time, activity[rows], self._timeline.zone)
            is_open = open_slots(self.cycle, self.cycle.count(time, clock))
            schedules.append({"clock": clock, "open": "".join(np.where(is_open, "1", "0"))})
        return schedules


def opened(schedules: list[dict[str, Any]]) -> Mask:
    """[schedules, slots]"""
    return np.array([list(schedule["open"]) for schedule in schedules]) == "1"


def slots_ahead(learnt: dict[str, Any], horizon: int) -> Ints:
    """[slots, horizon]: for a row in each slot, the slots in which the next rows are expected."""
    cycle = Cycle(learnt["interval"])
    tables = [
        index * cycle.size + coming(is_open, cycle.hops(horizon))
        for index, is_open in enumerate(opened(learnt["schedules"]))
    ]
    return np.concatenate(tables).astype(np.int32)
