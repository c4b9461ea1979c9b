"""A time that is spread over columns: year, month and day, or a date, an hour and a minute."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from trainshed.tables.conventions import Conventions
from trainshed.tables.times import parse_times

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
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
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
    shift = pl.when(hour.is_between(1, 12)).then(hour % 12 + 12 * pl.lit(late) - hour).otherwise(0)
    return times.with_columns(wall + pl.duration(hours=shift, time_unit="ns"))


def _joined(
    cells: Mapping[str, pl.Series], parts: Iterable[str], mark: str, rest: str
) -> pl.Series:
    def text(part: str) -> pl.Series:
        bare = cells[part].cast(pl.String).str.strip_chars().str.strip_suffix(".0")
        return bare.str.zfill(2)

    fields = (text(part) if part in cells else pl.lit(rest) for part in parts)
    return pl.select(pl.concat_str(fields, separator=mark)).to_series()
