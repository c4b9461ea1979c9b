"""A table as one series after another."""

import shlex
from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl

from trainshed.errors import UserError, some
from trainshed.market.reading.bars import REPEATED
from trainshed.tables.cards import quoted
from trainshed.tables.time_columns import row_numbers
from trainshed.tables.times import is_text
from trainshed.workloads.forecasting.table_roles import INPUTS, TableRoles

# With more repeated times than this share, the table holds several series and does not say so.
_MOST_REPEATS = 0.01
_MOST_KEYS = 6


def series_names(table: pl.DataFrame, roles: TableRoles) -> pl.Series:
    """Each row's series, such as `north/a` of two columns, as an Enum in the order of the names."""
    if not roles.keys:
        return pl.repeat("", len(table), dtype=pl.Enum([""]), eager=True)
    keys = table[list(roles.keys)]
    if keys.width > 1 or not is_text(names := keys.to_series()):
        joined = pl.concat_str(pl.all().cast(pl.String), separator="/").cast(pl.Categorical)
        names = pl.concat(part.select(joined) for part in keys.iter_slices(1 << 18)).to_series()
    return names.cast(pl.Enum(names.unique().drop_nulls().cast(pl.String).sort()))


def as_series(
    table: pl.DataFrame, roles: TableRoles, time: pl.Series | None, warnings: list[str]
) -> pl.DataFrame:
    """The columns `symbol`, `time` and `role/column`, sorted, with one row for each time."""
    columns = [
        table[name].alias(f"{role}/{name}") for role, name in roles.named() if role in INPUTS
    ]
    stated = pl.DataFrame(columns).with_columns(symbol=series_names(table, roles))
    warnings += _alike(cast(pl.Enum, stated["symbol"].dtype).categories)
    stated = stated.with_columns(time=row_numbers() if time is None else time)
    frame = _sorted(_placed(stated, roles, warnings))
    repeated = frame.select(REPEATED).to_series()
    if not (repeats := int(repeated.sum())):
        return frame
    conflicts = frame.n_unique() - (len(frame) - repeats)
    if conflicts > _MOST_REPEATS * len(frame):
        advice = _name_further_keys(table, roles, stated)
        raise UserError(f"{conflicts:,} rows repeat a time with other values. {advice}")
    warnings.append(
        f"Rows dropped: {repeats:,} that repeat a time, {conflicts:,} of them "
        "with other values. The first of each was kept."
    )
    return frame.filter(~repeated)


def _alike(names: pl.Series) -> list[str]:
    """A name that is typed another way in a few rows makes a series of its own."""
    plain = names.str.normalize("NFKC").str.to_lowercase().str.strip_chars(" .")
    if not len(repeated := plain.filter(plain.is_duplicated())):
        return []
    alike = some(map(quoted, names.filter(plain == repeated[0])))
    return [f"These count as different series: {alike}. If they are one, spell them alike."]


def _placed(frame: pl.DataFrame, roles: TableRoles, warnings: list[str]) -> pl.DataFrame:
    if not (frame["symbol"].has_nulls() or frame["time"].has_nulls()):
        return frame
    placed = frame.drop_nulls(["symbol", "time"])
    if placed.is_empty():
        named = ", ".join([*(roles.time or ()), *roles.keys])
        raise UserError(f"The table has no row with both a time and a series (columns: {named}).")
    if 2 * len(placed) < frame["time"].count():
        raise UserError(
            f"Most rows name no series in {', '.join(roles.keys)}. If a name is written once for "
            "a block of rows, as in a merged cell, repeat it in each row."
        )
    warnings.append(f"Rows dropped: {len(frame) - len(placed):,} without a time or a series.")
    return placed


def _sorted(frame: pl.DataFrame) -> pl.DataFrame:
    """Sorting a whole frame takes thrice its memory, and many are in order already."""
    symbol, time = (frame[name].to_physical().to_numpy() for name in ("symbol", "time"))
    is_same = symbol[1:] == symbol[:-1]
    if (time[1:] >= time[:-1]).all(where=is_same) and (symbol[1:] >= symbol[:-1]).all():
        return frame
    return frame[np.lexsort((time, symbol))]


def _name_further_keys(table: pl.DataFrame, roles: TableRoles, stated: pl.DataFrame) -> str:
    """Advice: the columns that, with those given, leave each series one row for each time."""
    taken = {*roles.keys, *(roles.time or ())}
    spare = [
        cells.name
        for cells in table
        if cells.name not in taken
        and (is_text(cells) or cells.dtype.is_integer())
        and cells.n_unique() <= len(cells) // 8
    ]
    rows = stated.select("symbol", "time").hash_rows()
    keys, possible = list(roles.keys), stated.with_columns(table.hash_rows().alias("")).n_unique()
    while spare and len(keys) < _MOST_KEYS:
        merit = {name: _merit(rows, table[name]) for name in spare}
        keys.append(best := max(merit, key=merit.__getitem__))
        spare.remove(best)
        rows = pl.DataFrame([rows.alias(f"{best}_"), table[best]]).hash_rows()
        if rows.n_unique() >= possible - _MOST_REPEATS * len(table) and _are_long(
            table[keys], stated
        ):
            return f"The column {best} tells them apart, so set data.series: {_typed(keys)}."
    return (
        "If the table holds several series, set data.series to the column, or the list of columns, "
        "that names them. If its rows are equal steps of one series, add 'data.time=[]'."
    )


def _merit(rows: pl.Series, cells: pl.Series) -> tuple[float, int]:
    """A key tells many rows apart for the number of its values, as a count of sales does not."""
    gain = pl.DataFrame([rows.alias(f"{cells.name}_"), cells]).n_unique() / rows.n_unique()
    return (gain > 1) * (is_text(cells) + gain / cells.n_unique()), -cells.n_unique()


def _are_long(keys: pl.DataFrame, stated: pl.DataFrame) -> bool:
    """Whether the series that these columns name would each have a fair share of the times."""
    return len(keys) / keys.n_unique() >= 0.1 * stated["time"].n_unique()


def _typed(keys: Sequence[str]) -> str:
    from trainshed.config.overrides import write  # a worker needs Hydra for nothing else

    names = [name if name.isidentifier() and name.isascii() else write(name) for name in keys]
    return shlex.quote("data.series=" + (f"[{','.join(names)}]" if len(keys) > 1 else names[0]))


def by_channel(frame: pl.DataFrame, roles: TableRoles) -> pl.DataFrame:
    """One series for each series and target column, with that column as `value`."""
    targets = roles.target or ()
    if roles.series and len(targets) == 1:
        value = frame[f"target/{targets[0]}"]
        return frame.drop(value.name).with_columns(value=value.cast(pl.Float64))
    series, prefix = frame["symbol"].to_physical(), cast(pl.Enum, frame["symbol"].dtype).categories
    names = {name: prefix + f"/{name}" if roles.series else pl.Series([name]) for name in targets}
    kind = pl.Enum(pl.concat(names.values()).unique().sort())
    shared = frame.drop(f"target/{name}" for name in targets)
    stacked = pl.concat(
        shared.with_columns(
            symbol=names[name].cast(kind).gather(series),
            value=frame[f"target/{name}"].cast(pl.Float64),
        )
        for name in sorted(targets)
    )
    return stacked.sort("symbol", maintain_order=True) if roles.series else stacked
