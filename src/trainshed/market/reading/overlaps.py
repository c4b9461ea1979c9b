"""Bars of two intervals over the same days: the longer ones would give away the future."""

from collections.abc import Sequence
from functools import cache

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import first_of
from trainshed.market.reading.sessions import describe_interval
from trainshed.tables.timeline import DAY

_LEAST_TIMES = 10  # fewer do not show a file's interval
_WITHIN = 3  # following bars that a longer one must hold


def refuse_mixed_intervals(frames: Sequence[pl.DataFrame], labels: Sequence[str]) -> None:
    """A day's bar among that day's minutes would give away the close at midnight."""

    @cache
    def step(file: int) -> int:
        steps = frames[file]["wall"].unique().sort().to_physical().diff().drop_nulls()
        return int(steps.min()) if len(steps) >= _LEAST_TIMES else 0  # type: ignore[arg-type]

    for symbol, *files in _overlapping(frames).iter_rows() if len(frames) > 1 else ():
        fine, coarse = sorted(files, key=step)
        if 0 < 2 * step(fine) <= step(coarse):
            held = (f"{describe_interval(step(i))} in {labels[i]}" for i in (fine, coarse))
            raise UserError(
                f"{symbol} has bars of {' and of '.join(held)}, over the same days. Choose the "
                "files of one interval with a glob; data.resample builds coarser bars."
            )


def _overlapping(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A symbol, and two files that cover some of the same stretch of it."""
    wall, file, end = pl.col("wall"), pl.col("file"), pl.col("end")
    rows = pl.concat(frame[["symbol", "wall"]] for frame in frames)
    files = pl.int_range(len(frames), dtype=pl.UInt32).repeat_by(pl.Series(map(len, frames)))
    rows = rows.with_columns(pl.select(file=files.explode().drop_nulls()))
    spans = rows.group_by("symbol", file).agg(start=wall.min(), end=wall.max()).sort("start", file)
    furthest = pl.when(end == end.cum_max()).then(file).forward_fill()
    spans = spans.with_columns(
        other=furthest.shift().over("symbol"), reach=end.cum_max().shift().over("symbol")
    )
    return spans.filter(pl.col("start") <= pl.col("reach")).select("symbol", "file", "other")


def refuse_spanning_bars(frame: pl.DataFrame) -> None:
    """Within one file the stamps cannot show it, so the prices must.

    By chance a bar may look as if it spanned the next ones, but not at the same time on most days.
    """
    time, spans = pl.col("time").to_physical(), pl.col("spans")
    follows = pl.col("symbol").shift(-_WITHIN) == pl.col("symbol")
    follows &= time.shift(-_WITHIN) - time < DAY
    bars = frame.lazy().select(
        "symbol", "time", clock=time % DAY, spans=pl.when(follows).then(_spans())
    )
    clocks = bars.group_by("symbol", "clock").agg(
        pl.col("time").filter(spans).min(), days=spans.count(), found=spans.sum()
    )
    found, days = pl.col("found"), pl.col("days")
    usual = (found.sum() / days.sum()).over("symbol")
    often = found / days > pl.max_horizontal(0.5, 3 * usual)
    odd = clocks.filter(often & (found >= _LEAST_TIMES)).sort("symbol", "time").collect()
    if len(odd):
        raise UserError(
            "Some bars sum up the ones after them, as a day's bar does among its minutes (first: "
            f"{first_of(odd, odd['found'] > 0)}), and would give away the future. Keep the rows "
            "of one interval; data.resample builds coarser bars."
        )


def _spans() -> pl.Expr:
    """It holds the next bars' range and volume, and they go on from its open, not its close."""
    opening, high, low, close, volume = map(pl.col, ("open", "high", "low", "close", "volume"))
    ahead = range(-1, -_WITHIN - 1, -1)
    return pl.all_horizontal(
        (opening.shift(-1) - opening).abs() < (opening.shift(-1) - close).abs(),
        high >= pl.max_horizontal(high.shift(i) for i in ahead),
        low <= pl.min_horizontal(low.shift(i) for i in ahead),
        (volume >= pl.sum_horizontal(volume.shift(i) for i in ahead)).fill_null(True),
    )
