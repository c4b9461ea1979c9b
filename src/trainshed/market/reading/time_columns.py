"""Find the column, or the two columns, that say when a bar was."""

from collections.abc import Mapping

import polars as pl

from trainshed.config.errors import UserError
from trainshed.market.reading.bars import some
from trainshed.market.reading.vocabulary import NAMES, TIME_WORDS, TIMES, key, words
from trainshed.tables.limits import NoTable
from trainshed.tables.sheet import Sheet
from trainshed.tables.times import time_kind

_OTHER_TIMES = {"expiry", "expiration", "maturity", "update", "updated", "download"}


def find_time_columns(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    """`time` holds the date, with the time of day unless that is in `clock`."""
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
    day = date or next(iter(full or free), None) or _unnamed_time(sheet, named)
    clocks = (name for name in named if name != day and _is_clock(sheet.sample[name]))
    clock = time if "time" in given else None if day in full else next(clocks, None)
    return {"time": day} | ({"clock": clock} if clock else {})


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


def _unnamed_time(sheet: Sheet, named: list[str]) -> str:
    for cells in sheet.sample[:, :12]:
        kind = time_kind(cells)
        unnamed = not sheet.has_names or cells.name == "column_1"
        if kind in ("date", "stamp") and (unnamed or not _is_number(cells)):
            return cells.name
        if kind == "epoch" and unnamed and cells.name in sheet.sample.columns[:2]:
            return cells.name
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
