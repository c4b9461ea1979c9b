"""Files that hold the same symbol over the same days."""

from collections.abc import Sequence
from functools import cache

import polars as pl

from trainshed.config.errors import UserError
from trainshed.market.reading.sessions import describe_interval

_LEAST_TIMES = 10  # fewer do not show a file's interval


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
