"""The reader's entry points, the steps from rows to bars, and what `inspect` shows of them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from typing import Any

import polars as pl

from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.market.reading import cleaning, contracts, sessions, spikes
from trainshed.market.reading.bars import (
    COLUMNS,
    STEP,
    Bars,
    ReadNotes,
    describe_dropped,
    sort_bars,
    with_sorted_symbols,
)
from trainshed.market.reading.futures import chain_contracts
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.repeats import drop_repeats
from trainshed.market.reading.rows import extra_name
from trainshed.market.reading.sessions import describe_interval, intervals, is_daily
from trainshed.market.reading.sources import gather_rows
from trainshed.market.reading.warnings import warn_of_oddities
from trainshed.tables.timeline import DAY, SECOND

logger = logging.getLogger(__name__)


def read_bars(path: str | os.PathLike[str], **options: Any) -> pl.DataFrame:
    """Read a file, folder, glob or URL into the bars that training sees.

    The options are the `data.*` keys that steer reading: `symbols`, `timezone`, `resample`,
    `hours`, `columns`, `sheet`, `where`, `dayfirst`, `decimal` and `encoding`. Warnings and dropped
    rows are logged.
    """
    bars = load_bars(os.fspath(path), validate(ReadOptions, options))
    for warning in bars.all_warnings():
        logger.warning("%s", warning)
    return bars.frame


def load_bars(data: object, options: ReadOptions, extra: Sequence[str] = ()) -> Bars:
    """From a path, or a polars or pandas frame. `extra` names further numeric columns to keep."""
    extra, notes = list(dict.fromkeys(extra)), ReadNotes()
    for name in set(extra) & set(COLUMNS):
        key, _ = options.naming(name)
        raise UserError(f"{key}: {name!r} is part of every bar already. Leave it out.")
    frame, is_databento = _as_stated(data, options, extra, notes)
    frame = contracts.drop_combinations(frame, options.symbols, notes)
    frame = drop_repeats(frame, notes)
    frame = cleaning.drop_non_positive(frame, notes)
    named = {role for role, column in options.columns.items() if column != "none"}
    frame = cleaning.mend_ranges(frame, notes, trusted=named >= {"high", "low"})
    frame = cleaning.clear_negative_volume(_require_rows(frame, notes), notes)
    cleaning.refuse_spanning_bars(frame)
    frame = cleaning.apply_adjusted_close(frame, notes)
    frame = spikes.unify_units(spikes.drop_spikes(frame, notes), notes)
    found = contracts.find_contracts(frame, certain=is_databento)
    frame = chain_contracts(frame, found, options.symbols or (), notes).drop(
        "adjusted", strict=False
    )
    frame = sessions.keep_hours(frame, options, notes)
    frame = with_sorted_symbols(sessions.resample(frame, options, notes))
    warn_of_oddities(frame, notes)
    if options.timezone is None:
        sessions.warn_of_local_midnights(frame, notes)
    extras = (pl.col(extra_name(i)).alias(name) for i, name in enumerate(extra))
    return Bars(frame.select(*COLUMNS, *extras), **vars(notes))


def load_stated(path: str, options: ReadOptions) -> Bars:
    """Every symbol as it stands in the files: nothing is adjusted, and prices may be negative."""
    notes = ReadNotes()
    frame = drop_repeats(_as_stated(path, options, (), notes)[0], notes)
    return Bars(frame.with_columns(raw_close="close").select(COLUMNS), **vars(notes))


def _as_stated(
    data: object, options: ReadOptions, extra: Sequence[str], notes: ReadNotes
) -> tuple[pl.DataFrame, bool]:
    frame, is_databento = gather_rows(data, options, extra, notes)
    frame = contracts.split_by_contract(_require_rows(frame, notes))
    frame = contracts.select_symbols(frame, options.symbols)
    frame = sessions.apply_zone(frame, options.timezone, notes)
    return sort_bars(_require_rows(frame, notes)), is_databento


def _require_rows(frame: pl.DataFrame, notes: ReadNotes) -> pl.DataFrame:
    if frame.is_empty():
        dropped = f"Rows dropped: {describe_dropped(notes.dropped)}." if notes.dropped else ""
        raise UserError(" ".join(["No usable bar is left.", dropped, *notes.warnings[:3]]).strip())
    return frame


def summarize(bars: Bars) -> dict[str, Any]:
    """Bars in a few figures, as plain data."""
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
        row["first_time"] = stamp(row["first_time"], first)
        row["last_time"] = stamp(row["last_time"], last)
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
    gap = pl.when(STEP.gt(pl.lit(allowed).gather(pl.col("symbol").to_physical()))).then(STEP)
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
