"""A table's observed, known and static columns as scaled inputs."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.market.assembly import Assembly
from trainshed.market.leaks import Column, Outcomes, Vouched
from trainshed.market.own_features import numbers
from trainshed.market.targets import is_size
from trainshed.tables.arrays import Floats, Mask

# A text column that changes over time becomes one input for each of its values.
_MOST_LEVELS = 32


def changing(assembly: Assembly, frame: pl.DataFrame, role: str) -> dict[str, Floats]:
    """The inputs for the `observed` or the `known` columns, each scaled within its series."""
    inputs: dict[str, Floats] = {}
    for column in _columns(frame, role):
        name, fit = column.name.partition("/")[2], assembly.fit
        levels = fit.learn(f"levels/{column.name}", lambda train: _levels(column, train))  # noqa: B023
        made = _reals(assembly, column, role) if levels is None else _marks(column, levels)
        if not made and fit.train is not None:
            assembly.warnings.append(f"The column {name} never varies in training; left out.")
        inputs |= made
    return inputs


def add_static(assembly: Assembly, frame: pl.DataFrame) -> None:
    """Text becomes a category and numbers a real input. New data need not repeat them."""
    for name, values in assembly.fit.learn("static", lambda _: _static(assembly, frame)).items():
        if all(isinstance(value, str) for value in values):
            levels = sorted(set(values))
            assembly.categories[name] = len(levels), np.searchsorted(levels, values).tolist()
        else:
            assembly.static[name] = np.array(values)


def refuse_leaks(
    assembly: Assembly, frame: pl.DataFrame, target: str, values: Floats, vouched: Vouched
) -> None:
    """The returns to check against are the target's, or else those of a column of closes."""
    own, series = (
        Column("data.target", target, values),
        (assembly.timeline, assembly.cuts.boundaries.val),
    )
    inputs = [
        Column(f"data.{role}", column.name.partition("/")[2], each)
        for role in ("observed", "known")
        for column in _columns(frame, role)
        for each in _as_numbers(column, role, assembly.timeline.time < series[1])
    ]
    if outcomes := Outcomes.of_column(own, *series):
        outcomes.refuse_leaks([own, *inputs] if outcomes.prices is None else inputs, vouched)
    for closes in (each for each in inputs if each.name.lower().endswith("close")):
        if outcomes := Outcomes.of_column(closes, *series):
            outcomes.refuse_leaks([own], vouched)


def _as_numbers(column: pl.Series, role: str, train: Mask) -> Iterable[Floats]:
    if (levels := _levels(column, train)) is not None:
        return _marks(column, levels).values()
    return [numbers(column.alias(column.name.partition("/")[2]), f"data.{role}")]


def _columns(frame: pl.DataFrame, role: str) -> Iterator[pl.Series]:
    return (column for column in frame if column.name.startswith(f"{role}/"))


def _is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def _levels(column: pl.Series, train: Mask) -> list[str] | None:
    if not _is_text(column):
        return None
    seen = column.filter(train).cast(pl.String)
    levels: list[str] = seen.drop_nulls().unique().sort().to_list()
    if len(levels) > _MOST_LEVELS:
        role, _, name = column.name.partition("/")
        raise UserError(
            f"data.{role}: the column {name} holds {len(levels):,} different texts, such as "
            f"{levels[0]!r}; at most {_MOST_LEVELS} can be inputs. Make it numeric or leave it out."
        )
    return levels if seen.n_unique() > 1 else []


def _marks(column: pl.Series, levels: list[str]) -> dict[str, Floats]:
    text = column.cast(pl.String)
    return {
        f"{column.name}={level}": text.eq_missing(level).cast(pl.Float32).to_numpy()
        for level in levels
    }


def _reals(assembly: Assembly, column: pl.Series, role: str) -> dict[str, Floats]:
    timeline, fit, name = assembly.timeline, assembly.fit, column.name.partition("/")[2]
    values = assembly.without_placeholders(name, numbers(column.alias(name), f"data.{role}"))
    if missing := int(np.isnan(values).sum()):
        assembly.warnings.append(f"{name} is missing in {missing:,} rows; its last value stands.")
    values = timeline.carried(values)
    if fit.learn(f"log/{column.name}", lambda train: is_size(values, timeline, train)):
        values = np.log(np.maximum(values, 1e-300))
    return fit.standardized([(column.name, values)], by=timeline)


def _static(assembly: Assembly, frame: pl.DataFrame) -> dict[str, list[str] | list[float]]:
    found: dict[str, list[str] | list[float]] = {}
    for column in _columns(frame, "static"):
        each = [column[rows].drop_nulls().unique() for _, rows in assembly.timeline.spans()]
        for symbol, values in zip(assembly.timeline.symbols, each, strict=True):
            if len(values) > 1:
                raise UserError(
                    f"data.static: {column.name.partition('/')[2]} changes within the series "
                    f"{symbol}. List it under data.observed or data.known."
                )
        firsts = pl.Series([values.first() for values in each], dtype=column.dtype)
        if column.dtype.is_numeric():
            reals = firsts.cast(pl.Float64).fill_nan(None)
            scaled = (reals - reals.mean()) / (reals.std(ddof=0) or 1) if reals.count() else reals
            found[column.name] = scaled.fill_null(0).to_list()
        else:
            found[column.name] = firsts.cast(pl.String).fill_null("").to_list()
    return found
