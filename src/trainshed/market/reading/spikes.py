"""Bad prints and bars in another unit, which would be taken for returns.

A spike leaves the price and comes straight back, by far more than the bars around it move. A move
that lasts may be true, so it stays, unless it is a change of unit such as from pence to pounds.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from trainshed.market.jumps import JUMP
from trainshed.market.reading.bars import PRICES, SAME_SYMBOL, Ledger, counted, first_of
from trainshed.market.timeline import Floats, Ints, Mask

_LEAST_SPIKE = 1.1
_LEAST_WICK = 1.9  # a flash crash can truly take a low 40% under the open and the close
_TIMES_THE_USUAL = 8  # true ranges, which is about 15 standard deviations
_NEIGHBOURS = 15  # bars on each side
_NEVER_USUAL = math.log(8)
_LEFT_OVER = 0.25  # the share of a spike that need not come back
_FEW_BARS = 10
_UNIT_SLACK = 0.06  # in powers of ten: the market moves too while the unit changes


def without_spikes(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    bad, odd = np.zeros((2, len(frame)), bool)
    for rows, path in _suspects(frame):
        bad[rows], odd[rows] = path.spikes(), path.wicks(_LEAST_SPIKE)
    if (odd := odd & ~bad).any():
        ledger.warn(
            f"Kept {counted(odd.sum(), 'bar')} with a high or low far from the other prices, as in "
            f"a flash crash ({_named(frame, odd)}). No order is filled at those prices."
        )
    if not bad.any():
        return frame
    ledger.warn(
        f"Dropped {counted(bad.sum(), 'bar')} with a spike or in another unit: a price far from "
        f"those before and after it ({_named(frame, bad)})."
    )
    return ledger.drop(frame, pl.Series(bad), "spike")


def in_one_unit(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Earlier bars are scaled to the latest unit, as for a split."""
    changes = [(rows, path.units[::2]) for rows, path in _suspects(frame) if path.units[::2].any()]
    if not changes:
        return frame
    powers, marks = np.zeros(len(frame)), np.zeros(len(frame), bool)
    for rows, units in changes:
        powers[rows], marks[rows] = units.sum() - units.cumsum(), units != 0
    ledger.warn(
        f"The prices change a hundredfold or more between bars ({_named(frame, marks)}). That was "
        "taken for a change of unit or a split, and the earlier bars were scaled to match."
    )
    return frame.with_columns(pl.col(PRICES) * pl.Series(10.0**powers))


def _named(frame: pl.DataFrame, rows: Mask) -> str:
    places = np.flatnonzero(rows)
    names = [first_of(frame.slice(row, 1), pl.Series([True])) for row in places[:3].tolist()]
    return ", ".join(names) + (f" and {len(places) - 3:,} more" if len(places) > 3 else "")


def _suspects(frame: pl.DataFrame) -> Iterator[tuple[slice, "_Path"]]:
    """The symbols that move enough for a spike anywhere, which spares most intraday files."""
    before = pl.when(SAME_SYMBOL).then(pl.col("close").shift())
    wide = pl.max_horizontal("high", before) > _LEAST_SPIKE * pl.min_horizontal("low", before)
    found = frame.lazy().select(wide.arg_true()).collect().to_series().to_numpy()
    edges = np.r_[0, frame["symbol"].rle().struct.field("len").cum_sum()].astype(int)
    for code in np.unique(np.searchsorted(edges, found, side="right") - 1):
        rows = slice(int(edges[code]), int(edges[code + 1]))
        yield rows, _Path(frame[rows])


class _Path:
    """One symbol's log prices. Its points are each bar's open and then its close."""

    def __init__(self, bars: pl.DataFrame) -> None:
        self.open, self.high, self.low, self.close = (bars[p].log().to_numpy() for p in PRICES)
        points = np.column_stack([self.open, self.close]).ravel()
        self.steps = np.diff(points, prepend=points[0])  # to each point
        self.before = np.r_[points[0], self.close[:-1]]
        self.ranges = np.maximum(self.high, self.before) - np.minimum(self.low, self.before)

    def spikes(self) -> Mask:
        bad = self.wicks(_LEAST_WICK)
        for out, back in self._excursions():
            bad[out // 2 : (back + 1) // 2] = True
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
        return whole * ((np.abs(whole) >= 2) & (np.abs(powers - whole) < _UNIT_SLACK))

    def _excursions(self) -> Iterator[tuple[int, int]]:
        """The first point that is away, and the first that is back."""
        sizes, done = np.abs(self.steps), -1
        points = np.flatnonzero(sizes > self._least)
        for out, back in pairwise(points[self._stand_out(sizes[points], points // 2)].tolist()):
            longest = 2 * _FEW_BARS + 1 if sizes[out] > math.log(JUMP) else 3
            returns = abs(self.steps[out] + self.steps[back]) < _LEFT_OVER * sizes[out]
            if out > done and back - out <= longest and returns:
                yield out, (done := back)

    def wicks(self, least: float) -> Mask:
        """A bar that truly moves far may overshoot by as much again."""
        top = np.maximum.reduce([self.open, self.close, self.before])
        bottom = np.minimum.reduce([self.open, self.close, self.before])
        sizes = np.maximum(self.high - top, bottom - self.low)
        bad = (sizes > max(self._least, math.log(least))) & (sizes > 2 * (top - bottom))
        bad[bad] = self._stand_out(sizes[bad], np.flatnonzero(bad))
        return bad

    @cached_property
    def _least(self) -> float:
        usual = float(np.median(self.ranges[self.ranges > 0]))
        return max(math.log(_LEAST_SPIKE), min(_TIMES_THE_USUAL * usual, _NEVER_USUAL))

    def _stand_out(self, sizes: Floats, bars: Ints) -> Mask:
        """In a panic, every bar is wild."""
        around = bars[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
        last = len(self.ranges) - 1
        mirrored = np.abs(last - np.abs(last - np.abs(around))).clip(max=last)
        usual = np.quantile(self.ranges[mirrored], 0.75, axis=1)
        return sizes > np.minimum(_TIMES_THE_USUAL * usual, _NEVER_USUAL)
