"""The columns that say when a row was: finding them, joining them, and placing them in a zone.

A time may be spread over columns: year, month and day, or a date, an hour and a minute.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.conventions import Conventions, quote_override
from trainshed.tables.dates import YEARS
from trainshed.tables.header import name_key, name_tiers
from trainshed.tables.patterns import advise_format
from trainshed.tables.times import NAIVE, is_text, parse_times, time_kind, to_utc

TIMES = name_tiers(
    "tsevent unix unixtimestamp unixtime epoch opentime timeopen timeperiodstart windowstart",
    "datetime timestamp ts t dt dateandtime zeitstempel datumzeit datumuhrzeit dateheure fechahora "
    "交易时间 日時 일시",
    "date dates day tradedate datadate tradingday dtyyyymmdd "
    "datum data fecha dato päivä jour tag дата "
    "日期 交易日期 交易日 日付 日付け 年月日 날짜 일자",
    "time zeit uhrzeit heure hora ora tijd czas godzina tid время 时间 時間 時刻 시간",
)
TIME_WORDS = frozenset().union(*TIMES) - {"t"}
_NAMES = ("timestamp", "datetime", "date", "time", "ds", "time_idx")
UNTITLED = "column_1"  # a first column without a name, as an index is written
_WALL = pl.col("wall")

_DATE = {
    "year": {"year", "yyyy", "yr", "jahr", "année", "año", "anno", "ano", "jaar"},
    "month": {"month", "mm", "mo", "monat", "mois", "mes", "mese", "mês", "maand"},
    "day": {"day", "dd", "dy", "dayofmonth", "tag", "jour", "día", "dia", "giorno", "dag"},
}
_CLOCK = {
    "hour": {"hour", "hh", "hr", "stunde", "heure", "hora", "ora", "uur"},
    "minute": {"minute", "minuto", "minuut"},  # "min" is a low
    "second": {"second", "sekunde", "seconde", "segundo"},
}
_TWELVE_HOURS = r"^\s*(0?[1-9]|1[0-2])\s*$|(^|[\sT])(0?[1-9]|1[0-2]):\d\d[:.\d]*\s*$"


def find_time(table: pl.DataFrame) -> tuple[str, ...]:
    """No column, or those of a date and then those of its time of day."""
    lower = {name.lower(): name for name in table.columns}
    named = [lower[name] for name in _NAMES if name in lower]
    timely = [*named, *(name for name in table.columns if name_key(name) in TIME_WORDS)]
    worth = (cells for cells in table if cells.name in timely or not cells.dtype.is_numeric())
    kinds = {cells.name: time_kind(cells) for cells in worth}
    dated = [name for name in kinds if _holds_dates(table[name])]
    if not dated and UNTITLED in table and time_kind(table[UNTITLED]) == "date":
        dated = [UNTITLED]
    if len(dated) > 1 and not set(dated) & set(timely):
        choices = " or ".join(quote_override("time", name) for name in dated[:6])
        raise UserError(f"Set data.time to the rows' time: {choices}.")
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
        return bool(re.match("date|datum|fecha|ds$", name_key(cells.name)))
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
        return as_steps(cells)
    times = parse_parts(_parts(table, names), Conventions.of(dayfirst))
    unreadable = cells.filter(times["wall"].is_null()).drop_nulls()
    if len(unreadable) > max(len(cells) // 100, 1):  # one may be a row of totals
        raise UserError(
            f"data.time: {len(unreadable):,} values of {cells.name}, such as {unreadable[0]}, are "
            f"not times of the years {YEARS[0]} to {YEARS[-1]}. {advise_format(cells)}"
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
    return (pl.int_range(pl.len()).over("symbol") * 10**9).cast(NAIVE)


def as_steps(cells: pl.Series) -> pl.Series:
    """Whole numbers stand as seconds from 1970."""
    if cells.dtype.is_numeric():
        steps = cells.cast(pl.Float64).fill_nan(None)
        if (steps.is_between(-9e9, 9e9) & (steps == steps.round())).all():
            return (steps.cast(pl.Int64) * 10**9).cast(NAIVE)
    raise UserError(
        f"data.time: the column {cells.name} holds neither dates nor whole numbers that count "
        f"steps (it starts with {cells.first()!s}). Name another column as data.time. If these "
        f"are times: {advise_format(cells)}"
    )


def midnights(dates: pl.Series, zone: str | None) -> pl.Series:
    """The start of each date in a zone, so that a daily bar keeps its date."""
    wall = dates.cast(NAIVE)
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


def date_parts(names: Iterable[str]) -> dict[str, str]:
    """Part -> column, if there are a year and a month."""
    found = _leading(_DATE, names)
    return found if len(found) > 1 else {}


def clock_parts(names: Iterable[str]) -> dict[str, str]:
    return _leading(_CLOCK, names)


def _leading(parts: Mapping[str, set[str]], names: Iterable[str]) -> dict[str, str]:
    """A part counts only if the coarser ones are there."""
    plain = {"".join(filter(str.isalpha, name.lower())): name for name in names}
    found: dict[str, str] = {}
    for part, spellings in parts.items():
        if not (hits := [plain[word] for word in plain if word in spellings]):
            break
        found[part] = hits[0]
    return found


def half_part(table: pl.DataFrame, clock: str) -> dict[str, str]:
    """The column of AM and PM, if `clock` ends in a twelve-hour time that does not say which."""
    half = next((cells.name for cells in table if is_half(cells) and _no_ticker(cells)), None)
    if half is None:
        return {}
    times = table[clock].drop_nulls().cast(pl.String, strict=False)
    return {"half": half} if times.str.contains(_TWELVE_HOURS).mean() == 1 else {}


def is_half(cells: pl.Series) -> bool:
    if not is_text(cells):
        return False
    first = cells.drop_nulls().head(200).cast(pl.String)
    return first.str.contains(r"(?i)^\s*[ap]\.?m\.?\s*$").mean() == 1


def _no_ticker(cells: pl.Series) -> bool:
    """AM and PM are shares too, so one of them alone needs a header that says what it is."""
    named = re.search(r"(?i)a\.?m\W*_?p\.?m|meridie|half|period", cells.name)
    return bool(named) or cells.drop_nulls().n_unique() > 1


def parse_parts(cells: Mapping[str, pl.Series], conventions: Conventions) -> pl.DataFrame:
    """`cells` has `time` or the parts of a date, perhaps `clock` or its parts, perhaps `half`."""
    date = cells["time"] if "time" in cells else _joined(cells, _DATE, "-", "1")
    clock = _joined(cells, _CLOCK, ":", "00") if "hour" in cells else cells.get("clock")
    times = parse_times(date, conventions, clock)
    return _in_24_hours(times, cells["half"]) if "half" in cells else times


def _in_24_hours(times: pl.DataFrame, half: pl.Series) -> pl.DataFrame:
    wall, late = pl.col("wall"), half.cast(pl.String).str.contains("(?i)p")
    hour = wall.dt.hour().cast(pl.Int64)
    noon = pl.when(late).then(12).when(~late).then(0)
    shift = pl.when(hour.is_between(1, 12)).then(hour % 12 + noon - hour).otherwise(0)
    return times.with_columns(wall + pl.duration(hours=shift, time_unit="ns"))


def _joined(
    cells: Mapping[str, pl.Series], parts: Iterable[str], mark: str, rest: str
) -> pl.Series:
    def text(part: str) -> pl.Series:
        bare = cells[part].cast(pl.String).str.strip_chars().str.strip_suffix(".0")
        return bare.str.zfill(2)

    fields = (text(part) if part in cells else pl.lit(rest) for part in parts)
    return pl.select(pl.concat_str(fields, separator=mark)).to_series()
