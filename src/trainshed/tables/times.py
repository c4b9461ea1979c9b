"""Columns of times: ISO, local date formats, epochs, spreadsheet serials, a date and a clock.

A parsed column is a frame of `wall` (the time as stated, without a zone; null where unreadable)
and `offset` (the stated minutes ahead of UTC; null where none is stated).
"""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Literal, cast
from zoneinfo import available_timezones

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.conventions import Conventions, Undecided
from trainshed.tables.dates import YEARS, Readings, read_clock, read_date
from trainshed.tables.patterns import advise_format
from trainshed.tables.timeline import DAY, SECOND

Kind = Literal["epoch", "stamp", "date", "serial", "clock"]
NAIVE = pl.Datetime("ns")

_CLOCK_PART = (
    r"(?:T|[\s_,]+)(?:\d{1,2}[:h]\d\d|\d{6}(?:\b|Z)|\d{1,2}[\- ]?[AaPp][Mm]|\d\d\.\d\d\.\d\d$).*"
    r"|[D\-]\d\d:\d\d:\d\d.*"  # as kdb+ and FIX write it
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)?)?")
_NUMBER = r"^-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?$"
# To the hour or to the millisecond. As epochs, these would lie in the 2030s or in 1970.
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d(\d{7})?$"
_SERIALS = (10_000, 80_000)  # 1927 to 2119
_OLD = datetime(1800, 1, 1)
_SERIAL_OF_1970 = 25_569
_RECENT = (6e8, 4.2e9)  # epoch seconds from 1989 to 2103
_TICKS = (6e17, 6.5e17)  # .NET's from 1902 to 2060, or epoch nanoseconds of 1989 and 1990


def time_kind(sample: pl.Series) -> Kind | None:
    """What most of a column's first values are, if they are times."""
    cells = sample.drop_nulls().head(12)
    if cells.dtype.is_temporal():
        if cells.dtype in (pl.Time, pl.Duration):
            return "clock"
        return "date" if (cells.cast(NAIVE).dt.time().cast(pl.Int64) == 0).all() else "stamp"
    if cells.is_empty() or not (cells.dtype.is_numeric() or is_text(cells)):
        return None
    kinds = [_kind_of(text.strip()) for text in cells.cast(pl.String)]
    if "stamp" in kinds:
        kinds = ["stamp" if kind == "date" else kind for kind in kinds]
    return max(kinds, key=kinds.count)


def _kind_of(text: str) -> Kind | None:
    if re.match(_NUMBER, text):
        value = abs(float(text.replace(",", ".")))
        if re.fullmatch(r"(17|18|19|20|21)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?(\.0)?", text):
            return "date" if value < 1e8 else "stamp"
        return "epoch" if value >= 1e8 else "serial" if _SERIALS[0] < value < _SERIALS[1] else None
    day = re.sub(_CLOCK_PART, "", _spell_out(text))
    if read_date(day) != Readings():
        if day.startswith(("1899-12-3", "1900-01-01")):  # a spreadsheet's time of day
            return "clock"
        return "date" if read_clock(_spell_out(text)[len(day) :])[0] == 0 else "stamp"
    return "clock" if ":" in text and read_clock(text)[0] is not None else None


def _spell_out(text: str) -> str:
    return re.sub(r"^(\d{8}) (\d{4})$", r"\1 \g<2>00", text)


def is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def parse_times(
    cells: pl.Series, conventions: Conventions, clock: pl.Series | None = None
) -> pl.DataFrame:
    """`clock` is the time of day, where it has a column of its own."""
    times = _parse(cells, conventions)
    if clock is None:
        return times
    since_midnight, offset = _parse_clocks(clock)
    wall = (times["wall"].dt.truncate("1d").cast(pl.Int64) + since_midnight).cast(NAIVE)
    return pl.DataFrame({"wall": wall, "offset": offset.fill_null(times["offset"])})


def to_utc(times: pl.DataFrame) -> pl.Series:
    """The instants of times that state an offset."""
    shift = times["offset"].cast(pl.Int64) * (60 * SECOND)
    return (times["wall"].cast(pl.Int64) - shift).cast(pl.Datetime("ns", "UTC"))


def _parse(cells: pl.Series, conventions: Conventions) -> pl.DataFrame:
    if cells.dtype in (pl.Datetime, pl.Date):
        return _from_typed(cells)
    if cells.dtype.is_numeric():
        return _from_numbers(cells)
    cells = cells.cast(pl.String)
    if (quick := _from_iso(cells)) is not None:
        return quick
    cells = cells.str.strip_chars()
    if zone := _named_zone(str(cells.drop_nulls().first())):
        local = _from_text(cells.str.strip_suffix(zone), conventions)["wall"]
        return _from_typed(local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null"))
    numeric = cells.str.contains(_NUMBER).fill_null(False)
    if not numeric.any():
        return _from_text(cells, conventions)
    numbers = _from_numbers(cells.set(~numeric, None))
    if numeric.all():
        return numbers
    text = _from_text(cells.set(numeric, None), conventions)
    return pl.DataFrame([text[name].fill_null(numbers[name]) for name in text.columns])


def _named_zone(text: str) -> str | None:
    """Interactive Brokers writes `20240102 09:30:00 US/Eastern`."""
    last = text.rpartition(" ")[2]
    return last if last[:1].isalpha() and "/" in last and last in available_timezones() else None


def _times(wall: pl.Series, offset: pl.Series | int | None) -> pl.DataFrame:
    """Times outside the years that we read become null: nanoseconds would wrap around."""
    if wall.dtype != NAIVE:
        if not all(end is None or end.year in YEARS for end in _ends(wall)):
            wall = wall.set(~wall.dt.year().is_between(YEARS[0], YEARS[-1]).fill_null(True), None)
        wall = wall.cast(NAIVE)
    wall = _without_placeholders(wall)
    return wall.to_frame("wall").with_columns(offset=pl.lit(offset).cast(pl.Int16))


def _without_placeholders(wall: pl.Series) -> pl.Series:
    """SQL Server writes 1753 for no date. Real dates before 1800 run up to the later ones."""
    if not (early := (wall < _OLD).fill_null(False)).any():
        return wall
    years = wall.dt.year()
    gap = cast(int, years.filter(~early).min() or 0) - cast(int, years.filter(early).max())
    return wall.set(early, None) if gap > 50 else wall


def _ends(wall: pl.Series) -> list[date | None]:
    clipped = wall.cast(pl.Date).clip(date(1, 1, 2), date(9999, 1, 1))
    return cast(list[date | None], [clipped.min(), clipped.max()])


def _from_typed(cells: pl.Series) -> pl.DataFrame:
    zone = getattr(cells.dtype, "time_zone", None)
    if zone is None:
        return _times(cells, None)
    ahead = 0 if zone == "UTC" else (cells.dt.base_utc_offset() + cells.dt.dst_offset())
    minutes = ahead if isinstance(ahead, int) else ahead.dt.total_minutes()
    return _times(cells.dt.replace_time_zone(None), minutes)


def _from_iso(cells: pl.Series) -> pl.DataFrame | None:
    """The quick way, for a column that is ISO throughout and in UTC or in no zone."""
    match = _ISO.fullmatch(cells[0] or "") if len(cells) else None
    if not match:
        return None
    pattern = "%Y-%m-%d"
    if match[1]:
        digits = len(match[2] or ".") - 1
        fraction = f"%.{digits}f" if digits in (3, 6, 9) else "%.f" if digits else ""
        pattern += f"{match[1]}%H:%M:%S{fraction}{match[3] or ''}"
    if not f"{YEARS[0]}" <= cast(str, cells.min()) <= cast(str, cells.max()) < f"{YEARS.stop}":
        return None
    wall = cells.str.to_datetime(pattern, time_unit="ns", strict=False, cache=False)
    if wall.null_count() > cells.null_count() or not cells.str.contains(r"^\d{4}-").all():
        return None
    return _times(wall.dt.replace_time_zone(None), 0 if match[3] else None)


def _from_text(cells: pl.Series, conventions: Conventions) -> pl.DataFrame:
    if (first := cells.drop_nulls().first()) and _spell_out(str(first)) != first:
        cells = cells.str.replace(r"^(\d{8} \d{4})$", "${1}00")
    dates = cells.str.replace(_CLOCK_PART, "")
    readings = {text: read_date(text) for text in dates.drop_nulls().unique(maintain_order=True)}
    if "dayfirst" not in conventions.given:
        _refuse_short_year_first(readings, cells)
    days = _lookup(dates, _choose_days(readings, conventions))
    since_midnight, offset = _read_clocks(cells.str.strip_prefix(dates))
    return _times((days * DAY + since_midnight).cast(NAIVE), offset)


def _choose_days(readings: dict[str, Readings], conventions: Conventions) -> dict[str, int | None]:
    for text, (day_first, month_first, _) in readings.items():
        if (day_first is None) != (month_first is None):
            conventions.learn("dayfirst", "true" if month_first is None else "false", text)
    order = conventions.get("dayfirst")
    doubtful = (text for text, r in readings.items() if r.day_first != r.month_first)
    if order is None and (example := next(doubtful, None)):
        raise Undecided("dayfirst", example)
    return {text: r.day_first if order == "true" else r.month_first for text, r in readings.items()}


def _refuse_short_year_first(readings: dict[str, Readings], cells: pl.Series) -> None:
    """24/01/31 is a fine date with the day first too, but a column of them scatters over years."""
    dates = {text: r for text, r in readings.items() if r != Readings()}
    spans = [
        max(days) - min(days) if None not in days else float("inf")
        for days in zip(*dates.values(), strict=True)
    ]
    if spans and spans[2] < min(spans[:2]):
        raise UserError(
            f"dates such as {next(iter(dates))!r} seem to start with a year of two digits. "
            f"{advise_format(cells)} If the year is last, add data.dayfirst=true or "
            "data.dayfirst=false instead."
        )


def _lookup(cells: pl.Series, values: Mapping[str, int | None]) -> pl.Series:
    old, new = pl.Series(list(values), dtype=pl.String), pl.Series(values.values(), dtype=pl.Int64)
    return cells.replace_strict(old, new, default=None, return_dtype=pl.Int64)


def _read_clocks(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    clocks = {text: read_clock(text) for text in cells.drop_nulls().unique()}
    times, offsets = ({text: clock[i] for text, clock in clocks.items()} for i in (0, 1))
    return _lookup(cells, times), _lookup(cells, offsets).cast(pl.Int16)


def _parse_clocks(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_nanoseconds().cast(pl.Time, strict=False)
    cells = cells.cast(pl.String).str.strip_chars().str.replace(r"^\d{4}-\d\d-\d\d[ T]|\.0$", "")
    whole = cells.str.contains(r"^\d{1,6}$").fill_null(False)
    fraction = cells.str.contains(r"^0[.,]\d{3,}$").any()
    if fraction:  # a spreadsheet's share of a day
        share = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
        cells = ((share * 86_400).round() * SECOND).cast(pl.Time, strict=False).cast(pl.String)
    elif whole.any():  # 9, 930 or 93000: the longest shows which fields there are
        longest = cast(int, cells.filter(whole).str.len_bytes().max())
        cells = cells.str.zfill(longest + longest % 2).zip_with(whole, cells)
    return _read_clocks(cells)


def _from_numbers(cells: pl.Series) -> pl.DataFrame:
    whole = cells.cast(pl.Int64, strict=False)
    if cells.dtype == pl.String:
        cells = cells.str.replace(",", ".", literal=True)
    real = cells.cast(pl.Float64, strict=False).fill_nan(None)
    whole = whole.fill_null(real.cast(pl.Int64, strict=False))
    size = cast(float, real.abs().quantile(0.5, "lower") or 0)
    kind = _kind_of(str(int(min(size, 1e19))))
    first = whole.drop_nulls().head(200).cast(pl.String)
    if kind in ("date", "stamp") or first.str.contains(_COMPACT).mean() == 1:
        return _from_compact(whole, digits=len(str(int(size))))
    if kind == "epoch":
        _refuse_ticks(whole)
        return _from_epochs(whole, real, size)
    # A row number would pass through the serials on its way up from zero.
    counts = kind != "serial" or cast(float, real.min()) < 100
    serial = real.set(~real.is_between(100, _SERIALS[1]).fill_null(False) | counts, None)
    seconds = ((serial - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64)
    return _times((seconds * SECOND).cast(NAIVE), None)


def _refuse_ticks(whole: pl.Series) -> None:
    """Bars that really are from those two years fall on whole minutes."""
    stated = whole.filter(whole > 0)
    if stated.is_between(*_TICKS).all() and (stated % (60 * SECOND) != 0).any():
        raise UserError(
            f"times such as {stated[0]} seem to be .NET ticks, which would pass for epochs of "
            "1990. Write them like 2024-01-31 09:30:00."
        )


def _from_compact(whole: pl.Series, digits: int) -> pl.DataFrame:
    text = (whole * 10 ** (17 - digits)).cast(pl.String)
    return _times(text.str.to_datetime("%Y%m%d%H%M%S%3f", time_unit="us", strict=False), None)


def _from_epochs(whole: pl.Series, real: pl.Series, size: float) -> pl.DataFrame:
    """The unit shows in the size. It may change within a file, which only recent times reveal."""
    value = pl.col("real")
    units = [SECOND, 10**6, 10**3, 1]
    recent = pl.coalesce(pl.when((value * u / SECOND).is_between(*_RECENT)).then(u) for u in units)
    usual = next((u for u in units if size * u / SECOND < 1e10), 1)
    mixed = recent.null_count() - value.null_count() <= pl.len() // 100
    unit = (pl.when(mixed).then(recent).otherwise(usual)).cast(pl.Int64)
    # Floats are exact to a microsecond at best.
    fraction = ((value % 1 * unit / 1000).round() * 1000).cast(pl.Int64, strict=False)
    valid = (value * unit / SECOND).is_between(-5.3e9, 7.2e9) & (value != 0).or_(~mixed)
    wall = pl.when(valid).then(pl.col("whole") * unit + fraction).cast(NAIVE)
    return _times(pl.DataFrame({"whole": whole, "real": real}).select(wall).to_series(), 0)
