"""`data=table`: any time-stamped table, from a file to a panel."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trainshed.errors import UserError, suggest
from trainshed.files.cache import Contents, cached
from trainshed.files.find import SUFFIX
from trainshed.market.assembly import (
    PanelBuilder,
    WindowOptions,
    in_training_order,
    live_panel,
    training_panel,
)
from trainshed.market.calendar import Calendar
from trainshed.market.joins import add_joined, read_joins
from trainshed.market.labels import (
    FORWARD,
    add_forward_return,
    is_forward_return,
    is_return,
    own_size,
    when_known,
)
from trainshed.market.own_features import as_floats
from trainshed.market.panel import Panel
from trainshed.market.reading.options import SeriesOptions
from trainshed.market.source import CODE, content_keys, sample_frame
from trainshed.tables.cards import are_common_cards, holds_cards, mask
from trainshed.tables.conventions import ParseOptions
from trainshed.tables.frames import is_pandas
from trainshed.tables.table import read_table
from trainshed.tables.time_columns import as_time, has_dates
from trainshed.tables.timeline import MEMORY, timeline_of
from trainshed.workloads.forecasting.table_inputs import add_static, refuse_leaks, varying_inputs
from trainshed.workloads.forecasting.table_roles import (
    FILE,
    TableRoles,
    as_series,
    by_channel,
    infer_roles,
    require_columns,
)

_CODE = (*CODE, "workloads/forecasting/table*.py")
_FEWEST_CARDS = 4  # of fewer product codes, most may have a card's check digit by chance


class TableSource:
    class Config(WindowOptions, SeriesOptions, TableRoles):
        standardize: bool = False

    def __init__(self, config: Config) -> None:
        self.config = config

    def prepare(self, cache: Path, *, write: bool = True) -> Panel:
        config = self.config
        key = ["table", content_keys(config.path), config.cached_by()]
        return training_panel(cached(cache, key, self._build, write=write, code=_CODE), config)

    @classmethod
    def restore(cls, preprocessing: dict[str, Any], data: Any) -> Panel:
        """Windows for a new table (a path, or a polars or pandas frame), made as in training."""
        source = cls(cls.Config.model_validate(preprocessing["config"]))
        roles = TableRoles.model_validate(preprocessing["learnt"]["roles"] | {"static": ()})
        warnings: list[str] = []
        table = source._read(data, warnings)
        require_columns(roles, table)
        frame = _masked(
            source._series(table, roles, warnings), preprocessing["learnt"].get("cards", ())
        )
        frame = in_training_order(frame, preprocessing, warnings)
        builder = PanelBuilder.for_new_data(frame, preprocessing)
        builder.warnings += warnings
        return live_panel(source._contents(frame, roles, builder), preprocessing)

    def _build(self) -> Contents:
        warnings: list[str] = []
        table = self._read(self.config.path or _sample(), warnings)
        roles = infer_roles(self.config, table, warnings)
        if self.config.symbols:
            _require_series(table, roles, self.config.symbols)
        frame = self._series(table, roles, warnings)
        builder = PanelBuilder.for_training(frame, self.config)
        builder.warnings += warnings
        frame = _without_cards(frame, builder)
        dated = bool(roles.time and has_dates(table[list(roles.time)]))
        builder.stats.learnt |= {"roles": roles.model_dump(mode="json"), "dated": dated}
        return self._contents(frame, roles, builder)

    def _read(self, data: Any, warnings: list[str]) -> pl.DataFrame:
        if not isinstance(data, str | os.PathLike):
            return _as_polars(data)
        options, own = self.config.model_dump(include=set(ParseOptions.model_fields)), f"\0{FILE}"
        table = read_table(data, file_column=own, warn=warnings.append, **options)
        if FILE not in table.columns:
            stem = pl.col(own).str.replace(f"(?i){SUFFIX.pattern}", "")
            table = table.with_columns(stem.alias(FILE))
        return table.drop(own)

    def _series(self, table: pl.DataFrame, roles: TableRoles, warnings: list[str]) -> pl.DataFrame:
        config = self.config
        _require_numbers(table, roles, warnings)
        if config.symbols and roles.series:
            table = table.filter(table[roles.series].cast(pl.String).is_in(config.symbols))
        if table.is_empty():
            raise UserError(
                "The table has no row" + (" of data.symbols." if config.symbols else ".")
            )
        time = as_time(table, roles.time or (), roles.series, config.timezone, config.dayfirst)
        return by_channel(as_series(table, roles, time, warnings), roles)

    def _contents(self, frame: pl.DataFrame, roles: TableRoles, builder: PanelBuilder) -> Contents:
        name, values = _target_name(roles), as_floats(frame["value"], "data.target")
        timeline, stats = builder.timeline, builder.stats
        stated, lag = builder.without_placeholders(name, values), self.config.target_lag or 0
        values = when_known(stated, timeline, lag)
        is_forward = lag and is_forward_return(name, values, lag, builder)
        joined = read_joins(self.config.joins, builder, self.config.timezone)
        if stats.train is not None:
            refuse_leaks(builder, frame, name, stated, lag, joined, self.config.vouch)
        if self.config.standardize:
            mean, deviation = (
                part[timeline.symbol] for part in stats.moments("units", values, timeline)
            )
            values = (values - mean) / np.where(deviation, deviation, 1)
        calendar = Calendar(timeline, stats, np.ones(len(values)))
        if is_forward:
            name = add_forward_return(name, values, own_size(values, builder), builder, calendar)
            distance = np.abs(builder.observed[name.removesuffix(FORWARD)])
        else:
            distance = builder.level_target(name, values)
        builder.add_typical("typical_target", calendar.typical("target", distance), calendar)
        if stats.learnt["dated"]:
            builder.by_slot |= calendar.tables(yearly=True)
        builder.observed |= varying_inputs(builder, frame, "observed")
        for each in joined:
            add_joined(each, builder)
        builder.known |= varying_inputs(builder, frame, "known")
        add_static(builder, frame)
        return builder.finish(name, calendar, lag + (MEMORY if is_forward else 1))


def _without_cards(frame: pl.DataFrame, builder: PanelBuilder) -> pl.DataFrame:
    """Names of series and of categories are saved with the model, so card numbers must not be."""
    texts = (cells.unique() for cells in frame if cells.dtype == pl.String)
    likely = (each for each in texts if len(each) >= _FEWEST_CARDS or are_common_cards(each))
    names = [cells.name for cells in likely if holds_cards(cells)]
    if not names:
        return frame
    builder.stats.learnt["cards"] = names
    builder.timeline = timeline_of(frame := _masked(frame, names))
    builder.warnings.append("The table holds card numbers, so the run keeps a digest of each.")
    return frame


def _masked(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return frame.with_columns(mask(frame[name].cast(pl.String)) for name in names if name in frame)


def _as_polars(data: Any) -> pl.DataFrame:
    """Unlike `to_polars`, it keeps the types of Python objects, and calls a bare index `index`."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if not is_pandas(data):
        raise UserError(f"Expected a path, or a polars or pandas frame, not {type(data).__name__}.")
    plain = data.index.names == [None] and data.index.dtype.kind in "iu"
    return pl.DataFrame(data.reset_index(drop=plain))


def _require_numbers(table: pl.DataFrame, roles: TableRoles, warnings: list[str]) -> None:
    for name in roles.target or ():
        for cause in (text for text in warnings if text.startswith(f"Column {name!r} stays")):
            raise UserError(f"data.target needs numbers. {cause} Mend that cell, or empty it.")
        as_floats(table[name], "data.target")


def _require_series(table: pl.DataFrame, roles: TableRoles, wanted: list[str]) -> None:
    if not roles.series:
        raise UserError("data.symbols chooses among series: set data.series to their column.")
    found = table[roles.series].cast(pl.String).drop_nulls().unique()
    for name in sorted(set(wanted) - set(found)):
        raise UserError(f"data.symbols: there is no series {name}. {suggest(name, found)}".strip())


def _target_name(roles: TableRoles) -> str:
    targets = roles.target or ()
    name = ", ".join(targets) if len(targets) <= 3 else f"{len(targets)} columns"
    return f"{name} (column)" if is_return(name) else name  # a return sums over the horizon


def _sample() -> pl.DataFrame:
    """Shares traded each day, in millions."""
    return sample_frame().select("symbol", "time", pl.col("volume") / 1e6)
