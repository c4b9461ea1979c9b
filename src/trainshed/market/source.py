"""`data=bars`: market bars, from a file to a panel."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import model_validator

from trainshed.errors import UserError
from trainshed.files.cache import Contents, cached
from trainshed.files.find import content_key
from trainshed.market import labels
from trainshed.market.assembly import (
    PanelBuilder,
    WindowOptions,
    in_training_order,
    live_panel,
    training_panel,
)
from trainshed.market.backtest.costs import Costs
from trainshed.market.features import BarFeatures, fillable
from trainshed.market.joins import Joined, add_joined, read_joins
from trainshed.market.labels import BUILT_IN, RELATIVE, RETURN, VOLATILITY
from trainshed.market.leaks import CheckedColumn, LeakCheck
from trainshed.market.own_features import Function, OwnFeatures, as_floats
from trainshed.market.panel import Panel
from trainshed.market.reading import Bars, ReadOptions, load_bars
from trainshed.market.reading.warnings import COPIED
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.timeline import MEMORY, timeline_of

CODE = ("market/**/*.py",)  # that prepares a panel, for the cache's key
_THROUGH_INSPECT = (
    "predict takes no such key, so write the bars with it first: "
    "trainshed inspect DATA KEY=VALUE --out bars.parquet"
)
_ALWAYS_THERE = ("open", "high", "low", "close", "volume", "raw_close")


class BarsSource:
    class Config(WindowOptions, ReadOptions):
        target: str = "return"
        features: tuple[str | Function, ...] = ()
        costs: Costs = "auto"

        @model_validator(mode="after")
        def _only_a_column_lags(self) -> Self:
            if self.target_lag and self.target in (*BUILT_IN, *_ALWAYS_THERE):
                raise ValueError(
                    "target_lag is for a column that holds later values, such as a forward "
                    f"return. For target={self.target}, set data.horizon instead"
                )
            return self

        def naming(self, column: str) -> tuple[str, Sequence[str]]:
            return ("data.target", BUILT_IN) if column == self.target else super().naming(column)

        def cached_by(self) -> dict[str, Any]:
            return super().cached_by() | {"costs": None}

    def __init__(self, config: Config) -> None:
        self.config = config
        self._functions = [entry for entry in config.features if isinstance(entry, Function)]

    def prepare(self, cache: Path, *, write: bool = True) -> Panel:
        key = ["bars", content_keys(self.config.path), self.config.cached_by()]
        load = partial(cached, cache, write=write, code=CODE)
        if self._functions:
            # What a function imports or reads cannot be known, so it is run at every start.
            arrays, notes = load(key, self._packed_bars)
            bars = Bars(pl.read_ipc(arrays["frame"].tobytes()), **notes)
            own = OwnFeatures(self.config.features, bars.frame)
            contents = load([key, own.digest(), own.names()], partial(self._build, bars, own))
        else:
            contents = load(key, self._build)
        versions = {function.target: function.version() for function in self._functions}
        imports = {function.target: function.imports() for function in self._functions}
        contents.facts["learnt"] |= {"functions": versions, "imports": imports}
        return training_panel(contents, self.config)

    @classmethod
    def restore(cls, preprocessing: dict[str, Any], data: Any) -> Panel:
        """Windows for new bars (a path, or a polars or pandas frame), made as in training."""
        source = cls(cls.Config.model_validate(preprocessing["config"]))
        bars = source._read_new(data).finished()
        warnings = [*bars.all_warnings()]
        frame = in_training_order(_selected(bars.frame, preprocessing), preprocessing, warnings)
        builder = PanelBuilder.for_new_data(frame, preprocessing)
        builder.warnings += [*warnings, *source._changes(frame, preprocessing)]
        own = OwnFeatures(source.config.features, frame)
        joined = read_joins(source.config.joins, builder, source.config.timezone)
        contents = source._contents(replace(bars, frame=frame), own, joined, builder)
        return live_panel(contents, preprocessing)

    def _build(self, bars: Bars | None = None, own: OwnFeatures | None = None) -> Contents:
        bars = bars or self._read_own()
        own = own or OwnFeatures(self.config.features, bars.frame)
        builder = PanelBuilder.for_training(bars.frame, self.config)
        builder.warnings += bars.all_warnings()
        if self._functions:
            builder.fingerprint += f"-{own.digest()}"
        own.refuse_look_ahead()
        joined = read_joins(self.config.joins, builder, self.config.timezone)
        self._refuse_leaks(bars.frame, own, joined, builder)
        return self._contents(bars, own, joined, builder)

    def _read_own(self) -> Bars:
        bars = self._read(self.config.path or sample_frame())
        if cause := next((text for text in bars.warnings if text.startswith(COPIED)), None):
            raise UserError(cause)
        return bars

    def _packed_bars(self) -> Contents:
        bars = self._read_own()
        frame = np.frombuffer(bars.frame.write_ipc(None).getbuffer(), np.uint8)
        notes = {name: getattr(bars, name) for name in ("dropped", "warnings", "unfinished")}
        return Contents({"frame": frame}, notes)

    def _refuse_leaks(
        self, frame: pl.DataFrame, own: OwnFeatures, joined: list[Joined], builder: PanelBuilder
    ) -> None:
        config, target = self.config, self.config.target
        columns = [CheckedColumn("data.features", *each) for each in own.columns()]
        if target not in BUILT_IN:
            values = as_floats(frame[target], "data.target")
            columns.append(CheckedColumn("data.target", target, values))
        columns = [each for each in columns if each.name not in _ALWAYS_THERE]
        if columns := columns + [column for each in joined for column in each.columns()]:
            check = LeakCheck.of_bars(frame, builder.timeline, builder.cuts.boundaries.val)
            check.refuse_leaks(columns, config.vouch)

    def _read_new(self, data: Any) -> Bars:
        """New data may lack a symbol chosen for training, and may name its columns plainly."""
        try:
            return self._read(data)
        except UserError as error:
            if re.search(r"data\.(?!encoding)[\w.]+=", str(error)):
                error.args = (f"{error} {_THROUGH_INSPECT}",)
            if not (self.config.symbols or self.config.columns):
                raise
            for columns in (self.config.columns, {}):
                unset = {"symbols": None, "columns": columns}
                with suppress(UserError):
                    return BarsSource(self.config.model_copy(update=unset))._read(data)
            raise

    def _read(self, data: Any) -> Bars:
        config = self.config
        named = [name for name in config.features if isinstance(name, str)]
        named += [] if config.target in BUILT_IN else [config.target]
        extra = [name for name in dict.fromkeys(named) if name not in _ALWAYS_THERE]
        bars = load_bars(data, config, extra)
        if lag := config.target_lag:
            values = as_floats(bars.frame[config.target], "data.target")
            known = labels.when_known(values, timeline_of(bars.frame), lag)
            bars.frame = bars.frame.with_columns(pl.Series(config.target, known, nan_to_null=True))
        return bars

    def _contents(
        self, bars: Bars, own: OwnFeatures, joined: list[Joined], builder: PanelBuilder
    ) -> Contents:
        frame, stats = bars.frame, builder.stats
        features = BarFeatures(frame, builder.timeline, stats)
        calendar = features.calendar
        builder.add_typical("typical_volatility", np.log(features.typical), calendar)
        target = self._add_target(bars, features, builder)
        if labels.is_return(target):
            can_buy, can_sell = fillable(frame)
            builder.arrays |= {
                "can_buy": can_buy,
                "can_sell": can_sell,
                "open": frame["open"].cast(pl.Float64).to_numpy(),
                "adjusted_close": frame["close"].cast(pl.Float64).to_numpy(),
                "contract": _contract_numbers(frame["contract"]),
            }
        builder.by_slot |= calendar.tables(yearly=not labels.is_return(target))
        builder.observed["return"] = features.scaled_returns().astype(np.float32)
        builder.observed |= stats.standardized(features.columns())
        del features
        _add_own_features(own, builder)
        for each in joined:
            add_joined(each, builder)
        builder.arrays["close"] = frame["raw_close"].cast(pl.Float64).to_numpy()
        return builder.finish(target, calendar, MEMORY + (self.config.target_lag or 0))

    def _add_target(self, bars: Bars, features: BarFeatures, builder: PanelBuilder) -> str:
        """Returns its name."""
        target, lag, calendar = self.config.target, self.config.target_lag, features.calendar
        if target == RETURN:
            builder.return_target(target, features.returns, features.volatility, features.typical)
            return target
        if target == RELATIVE:
            values = labels.relative_returns(features.returns, builder.timeline)
            builder.return_target(target, values, features.volatility_of(values), features.typical)
            return target
        values = _levels(target, bars, features, builder)
        if lag and labels.is_forward_return(target, values, lag, builder):
            if builder.stats.train is not None:
                labels.refuse_next_open(bars.frame, target, lag, builder.stats.train)
            builder.arrays["returns"], volatility = features.returns, features.volatility
            values = labels.in_fractions(target, values, volatility * np.sqrt(lag), builder)
            return labels.add_forward_return(target, values, volatility, builder, calendar)
        if target == VOLATILITY:
            builder.arrays["returns"] = features.returns
        distance = builder.level_target(target, values, size=target in (VOLATILITY, "volume"))
        builder.add_typical("typical_target", calendar.typical("target", distance), calendar)
        return target

    def _changes(self, frame: pl.DataFrame, saved: dict[str, Any]) -> Iterator[str]:
        """How the new data, or the code of a feature, differs from what the model learnt on."""
        versions, imports = saved["learnt"].get("functions"), saved["learnt"].get("imports", {})
        for function in self._functions:
            if function.version() != versions[function.target]:
                yield f"The file that defines {function.target} has changed since training."
            if imports.get(function.target) not in (None, function.imports()):
                yield f"A module that {function.target} imports has changed since training."
        found, trained = frame["symbol"].n_unique(), len(saved["symbols"])
        if self.config.target == RELATIVE and found < trained / 2:
            yield f"The market is the mean of these {found} symbols; in training it had {trained}."
        if "relative_volume" in saved["observed_names"] and frame["volume"].is_null().all():
            yield "The model was trained with volume, and these bars have none."


def content_keys(path: str | None) -> list[tuple[str, str]]:
    """The name counts too, since a file without a symbol column is named after it."""
    paths = [path] if path else [str(file) for file in sample_files().values()]
    return [(PurePath(each).name, content_key(each)) for each in paths]


def _levels(target: str, bars: Bars, features: BarFeatures, builder: PanelBuilder) -> Floats:
    """A target other than the return. What an unfinished bar has so far is no label."""
    if target == VOLATILITY:
        values = features.bar_volatility()
    else:
        values = builder.without_placeholders(target, as_floats(bars.frame[target], "data.target"))
    return np.where(bars.are_unfinished(), np.nan, values) if bars.unfinished else values


def _add_own_features(own: OwnFeatures, builder: PanelBuilder) -> None:
    # New data takes the names from training, since a function's name hides its secret arguments.
    stored = [
        key.partition("/")[2] for key in builder.stats.learnt if key.startswith("scaler/features/")
    ]
    for index, (name, values) in enumerate(own.columns()):
        label = stored[index] if stored and "(" in name else f"features/{name}"
        if label in builder.observed:
            raise UserError(f"data.features gives {name} twice. Remove or rename one.")
        values = builder.timeline.forward_filled(builder.without_placeholders(name, values))
        builder.observed |= builder.stats.standardized([(label, values)])
        if builder.stats.train is not None and label not in builder.observed:
            builder.warnings.append(f"The feature {name} never varies in training; left out.")


def _contract_numbers(contract: pl.Series) -> Ints:
    return (contract.rle_id() + 1).cast(pl.Int32).set(contract.is_null(), 0).to_numpy()


def _selected(frame: pl.DataFrame, saved: dict[str, Any]) -> pl.DataFrame:
    """If training chose symbols, new data may hold the others too."""
    if not (wanted := saved["config"]["symbols"]):
        return frame
    chosen = frame.filter(pl.col("symbol").cast(pl.String).is_in([*saved["symbols"], *wanted]))
    return chosen if len(chosen) else frame


def sample_files() -> dict[str, Path]:
    """Daily S&P 500 and Nasdaq bars of 1999 to 2018, found without the slow import of `arch`."""
    spec = find_spec("arch")
    folder = Path(spec.origin if spec and spec.origin else "arch/missing").parent / "data"
    files = {name.upper(): folder / name / f"{name}.csv.gz" for name in ("nasdaq", "sp500")}
    if not all(file.is_file() for file in files.values()):
        raise UserError(
            "The built-in sample comes with the arch package, which is missing. "
            "Run `pip install arch`, or set data.path."
        )
    return files


def sample_frame() -> pl.DataFrame:
    columns = [
        pl.col(name.title()).alias(name) for name in ("open", "high", "low", "close", "volume")
    ]
    time = pl.col("Date").str.to_datetime("%m/%d/%Y", time_unit="ns")
    return pl.concat(
        pl.read_csv(file.read_bytes()).select(
            pl.lit(symbol).alias("symbol"), time.alias("time"), *columns
        )
        for symbol, file in sample_files().items()
    )
