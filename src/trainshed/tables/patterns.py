"""Times by a pattern of `strftime` codes, and the patterns that a column of times fits."""

import re
import shlex
from typing import cast

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.dates import YEARS

_DATE = "YyGgFDxcs"
# A format may stop short, as that of a month does: (if it has these, but none of these, add this).
_COMPLETIONS = (
    ("VUW", "uwaA", "%u", "1"),
    ("Yy", "mbBhjUWV", "%m", "1"),
    ("Yy", "dejUWV", "%d", "1"),
    ("HIkl", "M", "%M", "00"),
)
_DAYS = ("%y_%m_%d", "%d_%m_%y", "%m_%d_%y", "%Y_%m_%d", "%d_%m_%Y", "%m_%d_%Y")
_MONTHS = ("%b_%y", "%y_%b", "%m_%y", "%y_%m")
_CLOCKS = ("", " %H:%M", " %H:%M:%S")


def as_iso(cells: pl.Series, pattern: str) -> pl.Series:
    """Text in ISO form; null where it does not fit."""
    codes = set(re.findall(r"%[-:#]?(\w)", pattern))
    text, pattern = _completed(cells.str.strip_chars(), pattern, codes)
    try:
        if not codes & set(_DATE):
            return text.str.to_time(pattern, strict=False).dt.to_string("%H:%M:%S%.f")
        times = text.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"data.time_format: {str(error).splitlines()[0]}") from None
    if "y" in codes:  # from 1950 to 2049, as without a pattern
        times = times.zip_with(times.dt.year() < 2050, times.dt.offset_by("-100y"))
    iso = times.dt.to_string("%Y-%m-%d %H:%M:%S%.6f" + ("Z" if codes & set("zs") else ""))
    return iso.set(~times.dt.year().is_between(YEARS[0], YEARS[-1]).fill_null(True), None)


def _completed(text: pl.Series, pattern: str, codes: set[str]) -> tuple[pl.Series, str]:
    pattern = pattern.replace(".%f", "%.f")
    if re.fullmatch(r"(%[YymdHMS])+", pattern):  # a spreadsheet drops the zero of 010224
        text = text.str.zfill(len(pattern) + 2 * pattern.count("Y"))
    if "V" in codes:  # an ISO week lies in an ISO year
        pattern = pattern.replace("%Y", "%G").replace("%y", "%g")
    for having, lacking, code, value in _COMPLETIONS:
        if codes & set(having) and not codes & set(lacking):
            text, pattern = text + f" {value}", f"{pattern} {code}"
    return text, pattern


def fitting_patterns(cells: pl.Series) -> list[str]:
    """Of the usual patterns that fit the column, those that put its rows closest together."""
    texts = cells.drop_nulls().unique(maintain_order=True).head(5000).cast(pl.String)
    if texts.is_empty() or cells.dtype.is_temporal():
        return []
    mark = re.sub(r"^[^\W_]*([-./ ]?).*", r"\1", texts[0], flags=re.DOTALL)
    days = (day + clock for day in _DAYS for clock in _CLOCKS)
    spans = {}
    for pattern in (each.replace("_", mark) for each in (*days, *_MONTHS)):
        if not (iso := as_iso(texts, pattern)).has_nulls() and iso.n_unique() == len(texts):
            days_of = iso.str.head(10).str.to_date().to_physical()
            spans[pattern] = cast(int, days_of.max()) - cast(int, days_of.min())
    return [pattern for pattern, span in spans.items() if span <= 2 * min(spans.values())]


def advise_format(cells: pl.Series) -> str:
    if fitting := fitting_patterns(cells):
        return f"Add {' or '.join(shlex.quote(f'data.time_format={each}') for each in fitting)}."
    return (
        "Write them like 2024-01-31 09:30:00, or describe them in data.time_format, with %Y (or "
        "%y) for the year, %m (or %b) for the month, %d for the day and %H:%M:%S for the time."
    )
