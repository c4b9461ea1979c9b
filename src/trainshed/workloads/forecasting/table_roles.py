"""What each column of a table is for, and the table as one series after another."""

from typing import Self

import polars as pl
from pydantic import Field, field_validator, model_validator

from trainshed.config.parts import Settings
from trainshed.errors import UserError, suggest
from trainshed.market.reading.bars import REPEATED
from trainshed.market.reading.options import one_or_many
from trainshed.tables.time_columns import find_time, row_numbers

FILE = "file"  # the column that the reader adds for each row's file
_SERIES_NAMES = ("series", "series_id", "unique_id", "item_id", "symbol", "ticker")
_LISTS = ("target", "observed", "known", "static")
# With more repeated times than this share, the table holds several series and does not say so.
_MOST_REPEATS = 0.01


class TableRoles(Settings):
    """Unset roles are worked out from the table by `infer_roles`."""

    time: tuple[str, ...] | None = Field(None, max_length=6)
    series: str | None = None
    target: tuple[str, ...] | None = None
    observed: tuple[str, ...] | None = None
    known: tuple[str, ...] = ()
    static: tuple[str, ...] = ()

    _lists = field_validator("time", *_LISTS, mode="before")(one_or_many)

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if self.target == ():
            raise ValueError("name at least one target column, or leave it unset to forecast all")
        names = [name for _, name in self.named()]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the column {twice[0]} is named twice; a column has one role")
        return self

    def named(self) -> list[tuple[str, str]]:
        """Pairs of role and column."""
        listed = [(role, name) for role in ("time", *_LISTS) for name in getattr(self, role) or ()]
        return listed + ([("series", self.series)] if self.series else [])


def infer_roles(given: TableRoles, table: pl.DataFrame, warnings: list[str]) -> TableRoles:
    """Fill in the roles that were left unset."""
    require_columns(given, table)
    free = table.drop(name for _, name in given.named())
    time = find_time(free) if given.time is None else given.time
    series = given.series or _find_series(free, table.select(pl.col(name) for name in time))
    spare = tuple(
        column.name for column in free if column.name not in (*time, series) and _is_data(column)
    )
    if not time and given.time is None:
        warnings.append("No time column was found, so rows count as equal steps. See data.time.")
    if not (given.target or spare):
        raise UserError(f"No numeric column varies, among: {', '.join(table.columns[:12])}.")
    if not given.target and len(spare) > 1:
        warnings.append(f"data.target is unset, so all {len(spare)} numeric columns are forecast.")
    texts = [c.name for c in free if c.dtype == pl.String and c.name not in (*time, series, FILE)]
    if texts and given.observed is None:
        warnings.append(f"Text is used only where it has a role. Unused: {', '.join(texts[:8])}.")
    return TableRoles(
        time=time,
        series=series,
        target=given.target or spare,
        observed=(spare if given.target else ()) if given.observed is None else given.observed,
        known=given.known,
        static=given.static,
    )


def require_columns(roles: TableRoles, table: pl.DataFrame) -> None:
    for role, name in roles.named():
        if name not in table.columns:
            hint = suggest(name, table.columns)
            raise UserError(f"data.{role}: the table has no column {name}. {hint}".strip())


def _find_series(table: pl.DataFrame, times: pl.DataFrame) -> str | None:
    """By its name; failing that, files that cover the same times are each a series."""
    lower = {name.lower(): name for name in table.columns}
    if named := [lower[name] for name in _SERIES_NAMES if name in lower]:
        return named[0]
    several = FILE in table.columns and times.width and table[FILE].n_unique() > 1
    return FILE if several and times.n_unique() < 0.75 * len(times) else None


def _is_data(column: pl.Series) -> bool:
    """Numbers, but neither a constant nor a row number."""
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return False
    steps = column.cast(pl.Float64).diff().drop_nulls()
    return column.drop_nulls().n_unique() > 1 and (steps == 1).sum() <= 0.99 * len(steps)


def as_series(
    table: pl.DataFrame, roles: TableRoles, time: pl.Series | None, warnings: list[str]
) -> pl.DataFrame:
    """The columns `symbol`, `time` and `role/column`, sorted, with one row for each time."""
    columns = [
        table[name].alias(f"{role}/{name}") for role, name in roles.named() if role in _LISTS
    ]
    symbol = table[roles.series].cast(pl.String) if roles.series else pl.lit("")
    frame = pl.DataFrame(columns).with_columns(symbol=symbol)
    frame = frame.with_columns(time=row_numbers() if time is None else time)
    placed = frame.drop_nulls(["symbol", "time"])
    if placed.is_empty():
        named = ", ".join(filter(None, [*(roles.time or ()), roles.series]))
        raise UserError(f"The table has no row with both a time and a series (columns: {named}).")
    if lost := len(frame) - len(placed):
        warnings.append(f"Rows dropped: {lost:,} without a time or a series.")
    return _without_repeats(placed.sort("symbol", "time", maintain_order=True), warnings)


def _without_repeats(frame: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    kept = frame.filter(~REPEATED)
    if len(kept) == len(frame):
        return frame
    conflicts = frame.n_unique() - len(kept)
    if conflicts > _MOST_REPEATS * len(frame):
        raise UserError(
            f"{conflicts:,} rows repeat a time with other values. If the table holds several "
            "series, set data.series to the column that names them."
        )
    warnings.append(
        f"Rows dropped: {len(frame) - len(kept):,} that repeat a time, {conflicts:,} of them "
        "with other values. The first of each was kept."
    )
    return kept


def by_channel(frame: pl.DataFrame, roles: TableRoles) -> pl.DataFrame:
    """One series for each series and target column, with that column as `value`."""
    targets = roles.target or ()
    channels = []
    for name in targets:
        symbol = pl.col("symbol") if roles.series else pl.lit(name)
        if roles.series and len(targets) > 1:
            symbol += pl.lit(f"/{name}")
        value = frame[f"target/{name}"].cast(pl.Float64)
        channels.append(frame.with_columns(symbol=symbol, value=value))
    stacked = pl.concat(channels).drop(f"target/{name}" for name in targets)
    return stacked.sort("symbol", maintain_order=True)
