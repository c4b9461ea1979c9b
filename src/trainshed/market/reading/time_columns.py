"""Find the column, or the columns, that say when a bar was."""

from collections.abc import Mapping
from typing import NoReturn

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import some
from trainshed.market.reading.vocabulary import NAMES
from trainshed.tables.header import key, words
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.time_columns import TIME_WORDS, TIMES
from trainshed.tables.time_parts import clock_parts, date_parts, half_part
from trainshed.tables.times import time_kind

_OTHER_TIMES = {"expiry", "expiration", "maturity", "update", "updated", "download"}


def find_time_columns(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    """`time` holds the date, with the time of day unless that is in `clock`.

    Either may instead be spread over columns: `year`, `month`, `day`; `hour`, `minute`, `second`.
    `half` holds AM and PM, where they stand apart.
    """
    found = _date_and_clock(sheet, given)
    clock = found.get("hour") or found.get("clock") or found.get("time")
    return found | (half_part(sheet.sample, clock) if clock else {})


def _date_and_clock(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    date, time = given.get("date"), given.get("time")
    if date and time and date != time:
        return {"time": date, "clock": time}
    named = _named_like_times(sheet)
    kinds = {name: time_kind(sheet.sample[name]) for name in {*named, date, time} if name}
    if time and kinds[time] not in (None, "clock") and not _is_clock(sheet.sample[time]):
        return {"time": time}
    free = [name for name in named if name != time and kinds[name] not in (None, "clock")]
    # A full time beats a date, which needs a clock beside it.
    full = [name for name in free if kinds[name] in ("epoch", "stamp") and _rank(name) < len(TIMES)]
    day = date or next(iter(full or free), None) or _unnamed_time(sheet)
    found = {"time": day} if day else date_parts(sheet.sample.columns) or _refuse(sheet, named)
    if "time" in given or day in full:
        return found | ({"clock": time} if time else {})
    return found | _clock(sheet, day, named)


def _clock(sheet: Sheet, day: str | None, named: list[str]) -> dict[str, str]:
    dates_only = day is None or time_kind(sheet.sample[day]) in ("date", "serial")
    parts = clock_parts(sheet.sample.columns) if dates_only else {}
    clock = next((name for name in named if name != day and _is_clock(sheet.sample[name])), None)
    minutes = (c for c in sheet.sample if key(c.name) == "minute" and time_kind(c) == "clock")
    clock = clock or next((cells.name for cells in minutes), None)
    if clock and not ("minute" in parts and clock == parts["hour"]):
        return {"clock": clock}
    return parts


def _rank(name: str) -> int:
    plain = "".join(word for word in words(name) if word not in ("utc", "gmt", "local"))
    return next((i for i, tier in enumerate(TIMES) if plain in tier), len(TIMES))


def _named_like_times(sheet: Sheet) -> list[str]:
    def is_time(name: str) -> bool:
        parts = set(words(name))
        return _rank(name) < len(TIMES) or bool(parts & TIME_WORDS and not parts & _OTHER_TIMES)

    return sorted(filter(is_time, sheet.sample.columns), key=_rank)


def _is_clock(cells: pl.Series) -> bool:
    if cells.null_count() == len(cells) or cells.dtype.is_nested():
        return False
    kind = time_kind(cells)
    if kind not in (None, "serial"):
        return kind == "clock"
    if _rank(cells.name) != len(TIMES) - 1:  # bare digits are a clock only under a name like Time
        return False
    text = cells.drop_nulls().head(12).cast(pl.String)
    return text.str.contains(r"^\s*(\d{1,6}(\.0)?|0[.,]\d+|\d\d?\.\d\d(\.\d\d)?)\s*$").all()


def _unnamed_time(sheet: Sheet) -> str | None:
    # pandas stores its index after all other columns.
    for cells in (c for i, c in enumerate(sheet.sample) if i < 12 or c.dtype.is_temporal()):
        kind = time_kind(cells)
        unnamed = not sheet.has_names or cells.name == "column_1"
        if kind in ("date", "stamp") and (unnamed or not _is_number(cells)):
            return cells.name
        early = cells.name in sheet.sample.columns[:2]
        if kind == "epoch" and early and (unnamed or _ticks(cells)):
            return cells.name
    return None


def _ticks(cells: pl.Series) -> bool:
    """Large numbers that mostly move by one step are times, whatever their name."""
    steps = cells.cast(pl.Float64, strict=False).diff().drop_nulls()
    return (
        len(steps) > 2 and bool(steps.median()) and 2 * (steps == steps.median()).sum() > len(steps)
    )


def _refuse(sheet: Sheet, named: list[str]) -> NoReturn:
    for name in named[:1]:
        # With a close, these are surely bars, and a folder must not pass over them.
        has_close = NAMES["close"][0] & set(map(key, sheet.sample.columns))
        raise (UserError if has_close else NoTable)(
            f"{sheet.label}: {str(sheet.sample[name].drop_nulls().first())[:40]!r} in column "
            f"{name!r} is not a date that can be read. Write dates like 2024-01-31 09:30:00, or "
            "name another column with data.columns.time=NAME."
        )
    raise NoTable(
        f"{sheet.label} has no column of dates or times among {some(sheet.sample.columns, 12)}. "
        "Name it with data.columns.time=NAME."
    )


def _is_number(cells: pl.Series) -> bool:
    """A volume of 20120904 is no date."""
    return cells.cast(pl.String).str.contains(r"^\d+(\.\d*)?$").all()
