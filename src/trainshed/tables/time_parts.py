"""A time that is spread over columns: year, month and day, or a date, an hour and a minute."""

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


def parse_parts(cells: Mapping[str, pl.Series], conventions: Conventions) -> pl.DataFrame:
    """`cells` has `time` or the parts of a date, and perhaps `clock` or the parts of one."""
    date = cells["time"] if "time" in cells else _joined(cells, _DATE, "-", "1")
    clock = _joined(cells, _CLOCK, ":", "00") if "hour" in cells else cells.get("clock")
    return parse_times(date, conventions, clock)


def _joined(
    cells: Mapping[str, pl.Series], parts: Iterable[str], mark: str, rest: str
) -> pl.Series:
    def text(part: str) -> pl.Series:
        bare = cells[part].cast(pl.String).str.strip_chars().str.strip_suffix(".0")
        return bare.str.zfill(2)

    fields = (text(part) if part in cells else pl.lit(rest) for part in parts)
    return pl.select(pl.concat_str(fields, separator=mark)).to_series()
