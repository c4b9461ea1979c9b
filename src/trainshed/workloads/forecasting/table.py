"""`data=table`: any time-stamped table, from a file to a panel."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trainshed.files.cache import Contents, cached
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
from trainshed.market.source import CODE, content_keys, sample_frame
from trainshed.tables.cards import are_common_cards, holds_cards, mask
from trainshed.tables.conventions import STEPS
from trainshed.tables.timeline import MEMORY, timeline_of
from trainshed.tables.times import is_text
from trainshed.workloads.forecasting.table_ahead import rows_ahead
from trainshed.workloads.forecasting.table_inputs import add_static, refuse_leaks, varying_inputs
from trainshed.workloads.forecasting.table_reading import TableOptions, read_series
from trainshed.workloads.forecasting.table_roles import TableRoles

_CODE = (*CODE, "workloads/forecasting/table*.py")
_FEWEST_CARDS = 4  # of fewer product codes, most may have a card's check digit by chance


class TableSource:
    class Config(WindowOptions, TableOptions):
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
        learnt = preprocessing["learnt"]
        steps = {} if learnt["dated"] else {"time_format": STEPS}
        source = cls(cls.Config.model_validate(preprocessing["config"] | steps))
        roles = TableRoles.model_validate(learnt["roles"] | {"static": ()})
        series = read_series(data, source.config, roles, typed_names="names_as_text" not in learnt)
        frame = _masked(series.frame, learnt.get("cards", ()))
        frame = in_training_order(frame, preprocessing, series.warnings)
        builder = PanelBuilder.for_new_data(frame, preprocessing)
        builder.warnings += series.warnings
        if roles.known:
            builder.ahead = rows_ahead(
                builder.timeline, frame["value"], builder.warnings, learnt["dated"]
            )
        return live_panel(source._contents(frame, roles, builder), preprocessing)

    def _build(self) -> Contents:
        series = read_series(self.config.path or _sample(), self.config)
        frame, roles = series.frame, series.roles
        builder = PanelBuilder.for_training(frame, self.config)
        builder.warnings += series.warnings
        frame, cards = without_cards(frame, builder.warnings)
        if cards:
            builder.timeline, builder.stats.learnt["cards"] = timeline_of(frame), cards
        builder.stats.learnt |= {"roles": roles.model_dump(mode="json"), "dated": series.dated}
        builder.stats.learnt["names_as_text"] = True
        return self._contents(frame, roles, builder)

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
        calendar = Calendar(timeline, stats, np.broadcast_to(1.0, len(values)))
        if is_forward:
            name = add_forward_return(name, values, own_size(values, builder), builder, calendar)
            distance = np.abs(builder.observed[name.removesuffix(FORWARD)])
        else:
            distance = builder.level_target(name, values)
        typical = calendar.typical("target", distance)
        del distance  # as large as the target
        builder.add_typical("typical_target", typical, calendar)
        if stats.learnt["dated"]:
            builder.by_slot |= calendar.tables(yearly=True)
        builder.observed |= varying_inputs(builder, frame, "observed")
        for each in joined:
            add_joined(each, builder)
        builder.known |= varying_inputs(builder, frame, "known")
        add_static(builder, frame)
        return builder.finish(name, calendar, lag + (MEMORY if is_forward else 1))


def without_cards(frame: pl.DataFrame, warnings: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Names of series and of categories are saved with the model, so card numbers must not be."""
    texts = (cells.unique().cast(pl.String) for cells in frame if is_text(cells))
    likely = (each for each in texts if len(each) >= _FEWEST_CARDS or are_common_cards(each))
    names = [cells.name for cells in likely if holds_cards(cells)]
    if names:
        warnings.append("The table holds card numbers, so the run keeps a digest of each.")
    return _masked(frame, names), names


def _masked(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return frame.with_columns(mask(frame[name].cast(pl.String)) for name in names if name in frame)


def _target_name(roles: TableRoles) -> str:
    targets = roles.target or ()
    name = ", ".join(targets) if len(targets) <= 3 else f"{len(targets)} columns"
    return f"{name} (column)" if is_return(name) else name  # a return sums over the horizon


def _sample() -> pl.DataFrame:
    """Shares traded each day, in millions."""
    return sample_frame().select("symbol", "time", pl.col("volume") / 1e6)
