"""A table's time column: finding it, and reading it as dates or as steps."""

import polars as pl

from trainshed.config.errors import UserError
from trainshed.tables.conventions import Conventions
from trainshed.tables.times import parse_times, time_kind, to_utc

_NAMES = ("timestamp", "datetime", "date", "time", "ds", "time_idx")
_STAMP = pl.Datetime("ns")


def find_time(table: pl.DataFrame) -> tuple[str, ...]:
    """No column, one, or a date and its time of day."""
    lower = {name.lower(): name for name in table.columns}
    named = [lower[name] for name in _NAMES if name in lower]
    kinds = {cells.name: time_kind(cells) for cells in table if not cells.dtype.is_numeric()}
    dated = [name for name, kind in kinds.items() if kind in ("date", "stamp")]
    if len(dated) > 1 and not set(dated) & set(named):
        raise UserError(f"Set data.time to the rows' time: one of {', '.join(dated)}.")
    clocks = [name for name in named if kinds.get(name) == "clock"]
    best = [name for name in named if name in dated] + dated
    best += [name for name in named if name not in clocks]
    return (best[0], *clocks[:1]) if best else ()


def has_dates(cells: pl.Series) -> bool:
    return time_kind(cells) in ("date", "stamp", "epoch")


def as_time(columns: list[pl.Series], zone: str | None, dayfirst: bool | None) -> pl.Series:
    """Null where a row has none. Times without an offset stay as stated, unless given a zone."""
    cells, *clock = columns
    if not has_dates(cells):
        return _steps(cells)
    times = parse_times(cells, Conventions.of(dayfirst), *clock)
    unreadable = cells.filter(times["wall"].is_null()).drop_nulls()
    if len(unreadable) > len(cells) // 100:
        raise UserError(
            f"data.time: {len(unreadable):,} values of {cells.name}, such as {unreadable[0]}, are "
            "not times of the 19th to 22nd century. Write them like 2024-01-31 09:30:00."
        )
    stated = times["offset"].count()
    if stated and stated < times["wall"].count():
        raise UserError(f"data.time: only some times in {cells.name} state an offset from UTC.")
    if stated:
        return to_utc(times).dt.convert_time_zone(
            zone or getattr(cells.dtype, "time_zone", None) or "UTC"
        )
    return times["wall"].dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")


def row_numbers() -> pl.Expr:
    return (pl.int_range(pl.len()).over("symbol") * 10**9).cast(_STAMP)


def _steps(cells: pl.Series) -> pl.Series:
    """Whole numbers stand as seconds from 1970."""
    if cells.dtype.is_numeric():
        steps = cells.cast(pl.Float64).fill_nan(None)
        if (steps.is_between(-9e9, 9e9) & (steps == steps.round())).all():
            return (steps.cast(pl.Int64) * 10**9).cast(_STAMP)
    raise UserError(
        f"data.time: the column {cells.name} holds neither dates nor whole numbers that count "
        f"steps (it starts with {cells.first()!s}). Name another, or write dates like 2024-01-31."
    )
