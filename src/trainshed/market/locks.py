"""The bars at which no order is filled: a price that is locked at its limit, or no trade at all.

Files do not state limits, so a lock is told from the bar itself and those before it.
"""

import polars as pl

from trainshed.market.reading.bars import SAME_SYMBOL
from trainshed.tables.arrays import Mask

_LEAST_LIMIT = 0.019  # the narrowest daily bands are 2%, less a rounding to the tick
_SAME_MOVE = 0.02  # two moves to one limit differ by that rounding

_CLOSE = pl.col("close")


def fillable(frame: pl.DataFrame) -> tuple[Mask, Mask]:
    """For each bar, whether one can buy at its open, and whether one can sell."""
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
