"""The time of each row of a table: a date, a period or a step."""

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.options import SeriesOptions
from trainshed.tables.conventions import STEPS
from trainshed.tables.dates import YEARS
from trainshed.tables.patterns import advise_format, fitting_patterns
from trainshed.tables.periods import as_periods
from trainshed.tables.time_columns import TIME_WORDS, as_steps, as_time, has_dates, midnights
from trainshed.tables.times import NAIVE, time_kind
from trainshed.workloads.forecasting.table_roles import TableRoles
from trainshed.workloads.forecasting.table_series import series_names

_TORN_YEARS = 25


def row_times(
    table: pl.DataFrame, roles: TableRoles, options: SeriesOptions, warnings: list[str]
) -> tuple[pl.Series | None, bool]:
    """Each row's time, if a column gives it, and whether those are dates rather than steps."""
    if not roles.time:
        return None, False
    columns, zone = table[list(roles.time)], options.timezone
    if options.time_format != STEPS:
        if (periods := as_periods(columns, warnings.append)) is not None:
            return midnights(periods, zone), True
        _refuse_short_dates(columns.to_series())
    elif columns.to_series().dtype.is_numeric():
        return as_steps(columns.to_series()), False
    _refuse_early_dates(columns.to_series())
    series = "\0series" if zone and roles.series else None  # to order the hour that autumn repeats
    named = table.with_columns(series_names(table, roles).alias(series)) if series else table
    time = as_time(named, roles.time, series, zone, options.dayfirst)
    return (
        (_in_one_century(time), True) if time is not None and has_dates(columns) else (time, False)
    )


def _in_one_century(time: pl.Series) -> pl.Series:
    """A year of two digits is read as 1950 to 2049, which tears apart a series from 49 to 60."""
    if [getattr(end, "year", None) for end in (time.min(), time.max())] != [1950, 2049]:
        return time
    years = time.dt.year().unique().drop_nulls().sort()
    if not len(torn := years.filter(years.diff() > _TORN_YEARS)):
        return time
    return time.zip_with(time.dt.year() < torn[-1], time.dt.offset_by("-100y"))


def _refuse_short_dates(cells: pl.Series) -> None:
    """As steps, 240131 and 240201 would lie 70 apart."""
    if not cells.dtype.is_integer() or cells.name.lower() not in TIME_WORDS:
        return
    if not cells.is_between(10_101, 31_129_999).all() or time_kind(cells) == "date":
        return
    if (cells.unique().sort().diff() >= 70).any() and fitting_patterns(cells):
        raise UserError(
            f"data.time: {cells.name} seems to hold dates, such as {cells.drop_nulls()[0]}. "
            f"{advise_format(cells)} If it counts steps, add data.time_format={STEPS} instead."
        )


def _refuse_early_dates(cells: pl.Series) -> None:
    if cells.dtype.is_numeric() or cells.dtype == NAIVE:
        return
    texts = cells.unique().cast(pl.String, strict=False)
    years = texts.str.extract(r"^(?:\d\d?[./]\d\d?[./])?(\d{4})(?:-\d\d|$)").cast(pl.Int32)
    if len(early := years.filter(years < YEARS[0])) > 1:  # one may stand for no date
        raise UserError(
            f"data.time: {cells.name} goes back to the year {early.min()!s}, but times can start "
            f"in {YEARS[0]} at the earliest. Leave the earlier rows out, or put the rows oldest "
            "first and add 'data.time=[]' to count them as equal steps."
        )
