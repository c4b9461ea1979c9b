"""`data=bars`: market bars, from a file to a panel."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.files.cache import Contents, cached
from trainshed.files.find import content_key
from trainshed.market.assembly import (
    Assembly,
    WindowOptions,
    in_training_order,
    live_panel,
    training_panel,
)
from trainshed.market.backtest.costs import Costs
from trainshed.market.features import BarFeatures
from trainshed.market.leaks import Column, Outcomes
from trainshed.market.locks import fillable
from trainshed.market.own_features import Function, OwnFeatures, numbers
from trainshed.market.panel import Panel
from trainshed.market.reading import Bars, ReadOptions, bars_from_frame, load_bars
from trainshed.market.reading.doubts import COPIED
from trainshed.market.sample import sample_files, sample_frame
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.timeline import MEMORY

CODE = ("market/**/*.py",)  # that prepares a panel, for the cache's key
_ALWAYS_THERE = ("open", "high", "low", "close", "volume", "raw_close")


class BarsSource:
    class Config(WindowOptions, ReadOptions):
        target: str = "return"
        features: tuple[str | Function, ...] = ()
        costs: Costs = "auto"

        def cached_by(self) -> dict[str, Any]:
            return super().cached_by() | {"costs": None}

    def __init__(self, config: Config) -> None:
        self.config = config
        self._functions = [entry for entry in config.features if isinstance(entry, Function)]

    def prepare(self, cache: Path, *, write: bool = True) -> Panel:
        config = self.config
        key = ["bars", content_keys(config.path), config.cached_by()]
        if self._functions:
            # What a function imports or reads cannot be known, so it is run at every start.
            bars = _unpacked(
                cached(cache, key, lambda: _packed(self._read_own()), write=write, code=CODE)
            )
            own = OwnFeatures(config.features, bars.frame)
            build = partial(self._build, bars, own)
            contents = cached(
                cache, [key, own.digest(), own.names()], build, write=write, code=CODE
            )
        else:
            contents = cached(cache, key, self._build, write=write, code=CODE)
        versions = {function.target: function.version() for function in self._functions}
        imports = {function.target: function.imports() for function in self._functions}
        contents.facts["learnt"] |= {"functions": versions, "imports": imports}
        return training_panel(contents, config)

    @classmethod
    def restore(cls, preprocessing: dict[str, Any], data: Any) -> Panel:
        """Windows for new bars (a path, or a polars or pandas frame), made as in training."""
        source = cls(cls.Config.model_validate(preprocessing["config"]))
        bars = source._read_new(data).finished()
        frame = _selected(bars.frame, preprocessing)
        assembly = Assembly.for_new_data(frame, preprocessing)
        assembly.warnings += _reader_warnings(bars) + source._changes(frame, preprocessing)
        own = OwnFeatures(source.config.features, frame)
        return live_panel(
            source._contents(replace(bars, frame=frame), own, assembly), preprocessing
        )

    def _build(self, bars: Bars | None = None, own: OwnFeatures | None = None) -> Contents:
        bars = bars or self._read_own()
        own = own or OwnFeatures(self.config.features, bars.frame)
        assembly = Assembly.for_training(bars.frame, self.config)
        assembly.warnings += _reader_warnings(bars)
        if self._functions:
            assembly.fingerprint += f"-{own.digest()}"
        own.refuse_look_ahead()
        self._refuse_leaks(bars.frame, own, assembly)
        return self._contents(bars, own, assembly)

    def _read_own(self) -> Bars:
        bars = self._read(self.config.path or sample_frame())
        if cause := next((text for text in bars.warnings if text.startswith(COPIED)), None):
            raise UserError(cause)
        return bars

    def _refuse_leaks(self, frame: pl.DataFrame, own: OwnFeatures, assembly: Assembly) -> None:
        config, target = self.config, self.config.target
        columns = [Column("data.features", *each) for each in own.columns()]
        if target not in ("return", "volatility"):
            columns.append(Column("data.target", target, numbers(frame[target], "data.target")))
        if columns := [each for each in columns if each.name not in _ALWAYS_THERE]:
            outcomes = Outcomes.of_bars(frame, assembly.timeline, assembly.cuts.boundaries.val)
            outcomes.refuse_leaks(columns, config.vouch)

    def _read_new(self, data: Any) -> Bars:
        """New data may lack a symbol chosen for training, and may name its columns plainly."""
        try:
            return self._read(data)
        except UserError:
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
        named += [] if config.target in ("return", "volatility") else [config.target]
        extra = [name for name in dict.fromkeys(named) if name not in _ALWAYS_THERE]
        options = ReadOptions(**{key: getattr(config, key) for key in ReadOptions.model_fields})
        if isinstance(data, str | os.PathLike):
            return load_bars(os.fspath(data), options, extra)
        return bars_from_frame(data, options, extra)

    def _contents(self, bars: Bars, own: OwnFeatures, assembly: Assembly) -> Contents:
        frame, fit, target = bars.frame, assembly.fit, self.config.target
        features = BarFeatures(frame, assembly.timeline, fit)
        calendar = features.calendar
        assembly.add_typical("typical_volatility", np.log(features.typical), calendar)
        if target == "return":
            fit.learn("scaling", lambda _: "returns")
            can_buy, can_sell = fillable(frame)
            assembly.arrays |= {
                "can_buy": can_buy,
                "can_sell": can_sell,
                "values": features.returns,
                "volatility": features.volatility.astype(np.float32),
                "typical": features.typical,
                "open": frame["open"].cast(pl.Float64).to_numpy(),
                "adjusted_close": frame["close"].cast(pl.Float64).to_numpy(),
                "contract": _contract_numbers(frame["contract"]),
            }
        else:
            is_size = target in ("volatility", "volume")
            values = _levels(target, bars, features, assembly)
            distance = assembly.level_target(target, values, size=is_size)
            assembly.add_typical("typical_target", calendar.typical("target", distance), calendar)
        assembly.by_slot |= calendar.tables(yearly=target != "return")
        assembly.observed["return"] = features.scaled_returns().astype(np.float32)
        assembly.observed |= fit.standardized(features.columns())
        del features
        _add_own_features(own, assembly)
        assembly.arrays["close"] = frame["raw_close"].cast(pl.Float64).to_numpy()
        return assembly.finish(target, calendar, MEMORY)

    def _changes(self, frame: pl.DataFrame, saved: dict[str, Any]) -> list[str]:
        """How the new data, or the code of a feature, differs from what the model learnt on."""
        changes = [
            f"The file that defines {function.target} has changed since training."
            for function in self._functions
            if function.version() != saved["learnt"]["functions"][function.target]
        ]
        changes += [
            f"A module that {function.target} imports has changed since training."
            for function in self._functions
            if saved["learnt"].get("imports", {}).get(function.target)
            not in (None, function.imports())
        ]
        if "relative_volume" in saved["observed_names"] and frame["volume"].is_null().all():
            changes.append("The model was trained with volume, and these bars have none.")
        return changes


def content_keys(path: str | None) -> list[tuple[str, str]]:
    """The name counts too, since a file without a symbol column is named after it."""
    paths = [path] if path else [str(file) for file in sample_files().values()]
    return [(PurePath(each).name, content_key(each)) for each in paths]


def _levels(target: str, bars: Bars, features: BarFeatures, assembly: Assembly) -> Floats:
    """A target other than the return. What an unfinished bar has so far is no label."""
    if target == "volatility":
        values = features.bar_volatility()
    else:
        values = assembly.without_placeholders(target, numbers(bars.frame[target], "data.target"))
    return np.where(bars.are_unfinished(), np.nan, values) if bars.unfinished else values


def _packed(bars: Bars) -> Contents:
    frame = np.frombuffer(bars.frame.write_ipc(None).getbuffer(), np.uint8)
    facts = {name: getattr(bars, name) for name in ("dropped", "warnings", "unfinished")}
    return Contents({"frame": frame}, facts)


def _unpacked(contents: Contents) -> Bars:
    return Bars(pl.read_ipc(contents.arrays["frame"].tobytes()), **contents.facts)


def _add_own_features(own: OwnFeatures, assembly: Assembly) -> None:
    # New data takes the names from training, since a function's name hides its secret arguments.
    stored = [
        key.partition("/")[2] for key in assembly.fit.learnt if key.startswith("scaler/features/")
    ]
    for index, (name, values) in enumerate(own.columns()):
        label = stored[index] if stored and "(" in name else f"features/{name}"
        if label in assembly.observed:
            raise UserError(f"data.features gives {name} twice. Remove or rename one.")
        values = assembly.timeline.carried(assembly.without_placeholders(name, values))
        assembly.observed |= assembly.fit.standardized([(label, values)])
        if assembly.fit.train is not None and label not in assembly.observed:
            assembly.warnings.append(f"The feature {name} never varies in training; left out.")


def _contract_numbers(contract: pl.Series) -> Ints:
    return ((contract.rle_id() + 1) * contract.is_not_null()).cast(pl.Int32).to_numpy()


def _selected(frame: pl.DataFrame, saved: dict[str, Any]) -> pl.DataFrame:
    """If training chose symbols, new data may hold the others too."""
    chosen = frame.filter(pl.col("symbol").cast(pl.String).is_in(saved["symbols"]))
    return in_training_order(chosen if saved["config"]["symbols"] and len(chosen) else frame, saved)


def _reader_warnings(bars: Bars) -> list[str]:
    counts = [f"{count:,} {why.replace('_', ' ')}" for why, count in bars.dropped.items() if count]
    return [*bars.warnings, *([f"Rows dropped: {', '.join(counts)}."] if counts else [])]
