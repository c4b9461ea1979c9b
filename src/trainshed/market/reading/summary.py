"""Bars in a few figures, as plain data."""

from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from typing import Any

import polars as pl

from trainshed.market.reading.bars import SAME_SYMBOL, Bars
from trainshed.market.reading.sessions import describe_interval, intervals, is_daily
from trainshed.tables.timeline import DAY, SECOND


def summarize(bars: Bars) -> dict[str, Any]:
    return {
        "series": _series(bars),
        "dropped": bars.dropped,
        "warnings": bars.warnings,
        "layouts": [asdict(layout) for layout in bars.layouts],
    }


def _series(bars: Bars) -> list[dict[str, Any]]:
    steps, daily = intervals(bars.frame), is_daily(bars.frame)

    def stamp(time: datetime, offset: int | None = None) -> str:
        if offset is not None:
            time = time.replace(tzinfo=timezone(timedelta(minutes=offset)))
        return (time.date() if daily and time.tzinfo is None else time).isoformat()

    series = _figures(bars.frame, steps).to_dicts()
    for row in series:
        symbol = row["symbol"]
        first, last = bars.offsets.get(symbol, (None, None))
        row["first_time"], row["last_time"] = (
            stamp(row["first_time"], first),
            stamp(row["last_time"], last),
        )
        row["interval"] = describe_interval(steps[symbol]) if symbol in steps else None
        row["rolls"] = [
            {"time": stamp(roll.time), "from": roll.old, "to": roll.new, "ratio": roll.ratio}
            for roll in bars.rolls
            if roll.symbol == symbol
        ]
    return series


def _figures(frame: pl.DataFrame, steps: dict[str, int]) -> pl.DataFrame:
    """A gap is a step that misses a bar. For daily bars, a long weekend does not count."""
    longest = {name: 4.5 * DAY if step == DAY else 1.5 * step for name, step in steps.items()}
    allowed = pl.Series([longest.get(name, 0.0) for name in frame["symbol"].dtype.categories])  # type: ignore[attr-defined]
    step = pl.when(SAME_SYMBOL).then(pl.col("time").to_physical().diff())
    gap = pl.when(step > pl.lit(allowed).gather(pl.col("symbol").to_physical())).then(step)
    figures = (
        frame.lazy()
        .with_columns(gap=gap)
        .group_by("symbol")
        .agg(
            bars=pl.len(),
            first_time=pl.col("time").first(),
            last_time=pl.col("time").last(),
            first_close=pl.col("raw_close").first(),
            last_close=pl.col("raw_close").last(),
            first_volume=pl.col("volume").first(),
            gaps=pl.col("gap").count(),
            longest_gap_seconds=(pl.col("gap").max() // SECOND).fill_null(0),
        )
    )
    return figures.sort("symbol").collect()
