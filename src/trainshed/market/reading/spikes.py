"""Bad prints and bars in another unit, which would be taken for returns.

A spike leaves the price and comes straight back, by far more than the bars around it move. A move
that lasts may be true, so it stays, unless it is a change of unit such as from pence to pounds.

Dropping only the moves that come back would leave those that go on, and so make up a trend. Where
the data has such moves too, both kinds are taken to be true.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from trainshed.errors import counted
from trainshed.market.reading.bars import PRICES, SAME_SYMBOL, ReadNotes, first_of
from trainshed.tables.arrays import Floats, Ints, Mask

_LEAST_WICK = 1.9  # a flash crash can truly take a low 40% under the open and the close
_TIMES_THE_USUAL = 8  # true ranges, which is about 15 standard deviations
_NEIGHBOURS = 15  # bars on each side
_NEVER_USUAL = math.log(8)
_LEFT_OVER = 0.25  # the share of a spike that need not come back
_FEW_BARS, _LEAST_FOR_BARS = 10, 1.2  # a smaller move may last only one bar
_MOSTLY = 3  # times as many of its kind come back as go on
_UNIT_SLACK = 0.06  # in powers of ten: the market moves too while the unit changes

JUMP = 1.45  # just under the commonest split, three for two
SMALL_JUMP = 1.1  # which stands out only in a quiet market
_JUMP_TIMES_THE_USUAL = 15


def drop_spikes(frame: pl.DataFrame, notes: ReadNotes) -> pl.DataFrame:
    bad, odd = np.zeros((2, len(frame)), bool)
    paths = list(_wide_moving_symbols(frame))
    counts = Counter((each.kind, each.returns) for _, path in paths for each in path.pairs)
    true = {kind for kind, _ in counts if counts[kind, True] <= _MOSTLY * counts[kind, False]}
    for rows, path in paths:
        bad[rows], odd[rows] = path.spikes(true), path.wicks(SMALL_JUMP)
    if (odd := odd & ~bad).any():
        notes.warn(
            f"Kept {counted(odd.sum(), 'bar')} with a high or low far from the other prices, as in "
            f"a flash crash ({_name_bars(frame, odd)}). No order is filled at those prices."
        )
    if not bad.any():
        return frame
    notes.warn(
        f"Dropped {counted(bad.sum(), 'bar')} with a spike or in another unit: a price far from "
        f"those before and after it ({_name_bars(frame, bad)})."
    )
    return notes.drop(frame, pl.Series(bad), "spike")


def unify_units(frame: pl.DataFrame, notes: ReadNotes) -> pl.DataFrame:
    """Earlier bars are scaled to the latest unit, as for a split."""
    changes = [
        (rows, path.units[::2])
        for rows, path in _wide_moving_symbols(frame)
        if path.units[::2].any()
    ]
    if not changes:
        return frame
    powers, marks = np.zeros(len(frame)), np.zeros(len(frame), bool)
    for rows, units in changes:
        powers[rows], marks[rows] = units.sum() - units.cumsum(), units != 0
    notes.warn(
        f"The prices change a hundredfold or more between bars ({_name_bars(frame, marks)}). "
        "That was taken for a change of unit or a split, and the earlier bars were scaled to match."
    )
    return frame.with_columns(pl.col(PRICES) * pl.Series(10.0**powers))


def _name_bars(frame: pl.DataFrame, rows: Mask) -> str:
    places = np.flatnonzero(rows)
    names = [first_of(frame.slice(row, 1), pl.Series([True])) for row in places[:3].tolist()]
    return ", ".join(names) + (f" and {len(places) - 3:,} more" if len(places) > 3 else "")


def _wide_moving_symbols(frame: pl.DataFrame) -> Iterator[tuple[slice, "_Path"]]:
    """The symbols that move enough for a spike anywhere, which spares most intraday files."""
    before = pl.when(SAME_SYMBOL).then(pl.col("close").shift())
    wide = pl.max_horizontal("high", before) > SMALL_JUMP * pl.min_horizontal("low", before)
    found = frame.lazy().select(wide.arg_true()).collect().to_series().to_numpy()
    edges = np.r_[0, frame["symbol"].rle().struct.field("len").cum_sum()].astype(int)
    for code in np.unique(np.searchsorted(edges, found, side="right") - 1):
        rows = slice(int(edges[code]), int(edges[code + 1]))
        yield rows, _Path(frame[rows])


class _Pair(NamedTuple):
    """Two like moves in quick succession, by the points that they lead to."""

    out: int
    back: int
    size: float
    returns: bool  # or else the second goes on in the same direction

    @property
    def kind(self) -> tuple[int, ...]:
        return self.out % 2, min(self.back - self.out, 4), self.size > math.log(JUMP)


class _Path:
    """One symbol's log prices. Its points are each bar's open and then its close."""

    def __init__(self, bars: pl.DataFrame) -> None:
        self.open, self.high, self.low, self.close = (bars[p].log().to_numpy() for p in PRICES)
        points = np.column_stack([self.open, self.close]).ravel()
        self.steps = np.diff(points, prepend=points[0])  # to each point
        self.before = np.r_[points[0], self.close[:-1]]
        self.ranges = np.maximum(self.high, self.before) - np.minimum(self.low, self.before)

    def spikes(self, true: set[tuple[int, ...]]) -> Mask:
        bad = self.wicks(_LEAST_WICK)
        for pair in self.pairs:
            if pair.returns and (pair.kind not in true or pair.size > _NEVER_USUAL):
                bad[pair.out // 2 : (pair.back + 1) // 2] = True
        # Near either end, there is only one change of unit to go by.
        for point in np.flatnonzero(self.units).tolist():
            if bad[(point - 1) // 2 : point // 2 + 1].any() or len(bad) <= 2 * _FEW_BARS:
                continue
            if point <= 2 * _FEW_BARS:
                bad[: (point + 1) // 2] = True
            elif point >= 2 * (len(bad) - _FEW_BARS):
                bad[point // 2 :] = True
        return bad

    @cached_property
    def units(self) -> Ints:
        """The power of ten by which the unit changes at each point. Tenfold may be a crash."""
        powers = self.steps / math.log(10)
        whole = np.rint(powers).astype(np.int64)
        return np.where((np.abs(whole) >= 2) & (np.abs(powers - whole) < _UNIT_SLACK), whole, 0)

    @cached_property
    def pairs(self) -> list[_Pair]:
        sizes, found = np.abs(self.steps), list[_Pair]()
        points = np.flatnonzero(sizes > math.log(SMALL_JUMP))
        for out, back in pairwise(points[self._stand_out(sizes[points], points // 2)].tolist()):
            longest = 2 * _FEW_BARS + 1 if sizes[out] > math.log(_LEAST_FOR_BARS) else 3
            alike = abs(sizes[out] - sizes[back]) < _LEFT_OVER * sizes[out]
            if alike and back - out <= longest and (not found or out > found[-1].back):
                found.append(_Pair(out, back, sizes[out], self.steps[out] * self.steps[back] < 0))
        return found

    def wicks(self, least: float) -> Mask:
        """A bar that truly moves far may overshoot by as much again."""
        top = np.maximum.reduce([self.open, self.close, self.before])
        bottom = np.minimum.reduce([self.open, self.close, self.before])
        sizes = np.maximum(self.high - top, bottom - self.low)
        bad = (sizes > math.log(least)) & (sizes > 2 * (top - bottom))
        bad[bad] = self._stand_out(sizes[bad], np.flatnonzero(bad))
        return bad

    def _stand_out(self, sizes: Floats, bars: Ints) -> Mask:
        """From the symbol's usual bar, and from those around: in a panic, every bar is wild."""
        times = np.where(sizes > math.log(JUMP), _TIMES_THE_USUAL / 2, _TIMES_THE_USUAL)
        found = sizes > times * np.median(self.ranges[self.ranges > 0])
        around = bars[found, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
        last = len(self.ranges) - 1
        mirrored = np.abs(last - np.abs(last - np.abs(around))).clip(max=last)
        found[found] = (sizes / times)[found] > np.quantile(self.ranges[mirrored], 0.75, axis=1)
        return found | (sizes > _NEVER_USUAL)


def are_jumps(log_moves: Floats, symbol: Ints) -> Mask:
    """Moves so large that they may be a split or a change of unit, rather than a return."""
    size = np.abs(log_moves)
    if not (size > math.log(SMALL_JUMP)).any():
        return np.zeros(len(size), bool)
    usual = pl.col("size").filter(pl.col("size") > 0).median().over("symbol").fill_null(0)
    rare = pl.DataFrame({"size": size, "symbol": symbol}).select(_JUMP_TIMES_THE_USUAL * usual)
    return size > rare.to_series().to_numpy().clip(math.log(SMALL_JUMP), math.log(JUMP))
