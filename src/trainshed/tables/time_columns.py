"""A table's time column: finding it, and reading it as dates or as steps."""

from collections.abc import Sequence

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.conventions import Conventions
from trainshed.tables.header import key, name_tiers
from trainshed.tables.time_parts import clock_parts, date_parts, half_part, is_half, parse_parts
from trainshed.tables.times import time_kind, to_utc

TIMES = name_tiers(
    "tsevent unix unixtimestamp unixtime epoch opentime timeopen timeperiodstart windowstart",
    "datetime timestamp ts t dt dateandtime zeitstempel datumzeit datumuhrzeit dateheure fechahora",
    "date dates day tradedate datadate tradingday dtyyyymmdd "
    "datum data fecha dato päivä jour tag дата",
    "time zeit uhrzeit heure hora ora tijd czas godzina tid время",
)
TIME_WORDS = frozenset().union(*TIMES) - {"t"}
_NAMES = ("timestamp", "datetime", "date", "time", "ds", "time_idx")
_STAMP = pl.Datetime("ns")
_WALL = pl.col("wall")


def find_time(table: pl.DataFrame) -> tuple[str, ...]:
    """No column, or those of a date and then those of its time of day."""
    lower = {name.lower(): name for name in table.columns}
    named = [lower[name] for name in _NAMES if name in lower]
    timely = [*named, *(name for name in table.columns if key(name) in TIME_WORDS)]
    worth = (cells for cells in table if cells.name in timely or not cells.dtype.is_numeric())
    kinds = {cells.name: time_kind(cells) for cells in worth}
    dated = [name for name in kinds if _holds_dates(table[name])]
    if len(dated) > 1 and not set(dated) & set(timely):
        raise UserError(f"Set data.time to the rows' time: one of {', '.join(dated)}.")
    best = [name for name in timely if name in dated] + dated
    date = best[:1] or list(date_parts(table.columns).values())
    if not date:
        return tuple(name for name in named if kinds[name] != "clock")[:1]
    if kinds.get(date[0]) in ("stamp", "epoch"):
        return (*date, *half_part(table, date[0]).values())
    clocks = [name for name in timely if kinds[name] == "clock"]
    clock = clocks[:1] or list(clock_parts(table.columns).values())
    return (*date, *clock, *(half_part(table, clock[0]).values() if clock else ()))


def has_dates(columns: pl.DataFrame) -> bool:
    return bool(date_parts(columns.columns)) or _holds_dates(columns.to_series())


def _holds_dates(cells: pl.Series) -> bool:
    kind = time_kind(cells)
    if kind == "serial":  # 45292 is a day in a spreadsheet, unless the name says that it is a step
        return key(cells.name).startswith(("date", "datum", "fecha"))
    return kind in ("date", "stamp", "epoch")


def _parts(table: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
    date = date_parts(names) or {"time": names[0]}
    half = {"half": names[-1]} if len(names) > 1 and is_half(table[names[-1]]) else {}
    rest = [name for name in names if name not in (date | half).values()]
    clock = {"clock": rest[0]} if len(rest) == 1 else clock_parts(rest)
    if len(clock) < len(rest):
        raise UserError(
            f"data.time: cannot join {', '.join(names)}. Name a date and a time of day, or columns "
            "called year, month, day, hour, minute and second."
        )
    return {part: table[name] for part, name in (date | clock | half).items()}


def as_time(
    table: pl.DataFrame,
    names: Sequence[str],
    series: str | None,
    zone: str | None,
    dayfirst: bool | None,
) -> pl.Series | None:
    """Null where a row has none. Times without an offset stay as stated, unless given a zone."""
    if not names:
        return None
    cells = table[names[0]]
    if not has_dates(table[list(names)]):
        return _steps(cells)
    times = parse_parts(_parts(table, names), Conventions.of(dayfirst))
    unreadable = cells.filter(times["wall"].is_null()).drop_nulls()
    if len(unreadable) > max(len(cells) // 100, 1):  # one may be a row of totals
        raise UserError(
            f"data.time: {len(unreadable):,} values of {cells.name}, such as {unreadable[0]}, are "
            "not times of the 19th to 22nd century. Write them like 2024-01-31 09:30:00."
        )
    stated = times["offset"].count()
    if stated and stated < times["wall"].count():
        raise UserError(f"data.time: only some times in {cells.name} state an offset from UTC.")
    if zone and (times["wall"].dt.time().cast(pl.Int64) == 0).all():
        return midnights(times["wall"], zone)  # a date stays that date
    if stated:
        return to_utc(times).dt.convert_time_zone(
            zone or getattr(cells.dtype, "time_zone", None) or "UTC"
        )
    if zone is None:
        return times["wall"]
    symbol = table[series] if series else pl.lit("")
    return localized(times.with_columns(symbol=symbol, row=table.hash_rows()), zone)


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


def midnights(dates: pl.Series, zone: str | None) -> pl.Series:
    """The start of each date in a zone, so that a daily bar keeps its date."""
    wall = dates.cast(pl.Datetime("ns"))
    start = wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    if start.has_nulls():  # some zones start summer time at midnight
        later = wall.dt.offset_by("1h")
        start = start.fill_null(
            later.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        )
    return start


def localized(frame: pl.DataFrame, zone: str) -> pl.Series:
    """Each row's `wall` in a zone. The hour that autumn repeats goes by the order of the rows."""
    time = frame["wall"].dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    if not time.has_nulls():
        return time
    rows = time.is_null().arg_true()
    step = _WALL.to_physical().diff()
    forward = frame.select("symbol", "wall").select(step.over("symbol").sign().sum() >= 0).item()
    # Of two different rows for one time, the second is the later, even in a sorted file.
    # A time that comes once is the later if the clock has turned back before it.
    row = pl.struct(pl.all()).hash()
    turned = (step <= 0 if forward else step >= 0).fill_null(False).cum_sum() > 0
    second = (
        pl.when(row.n_unique().over("symbol", "wall") > 1)
        .then(row != row.first().over("symbol", "wall"))
        .otherwise(turned.over("symbol", _WALL.dt.date()))
    )
    which = pl.when(second == forward).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    repeated = frame[rows].select(
        _WALL.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    )
    return time.scatter(rows, repeated.to_series())
