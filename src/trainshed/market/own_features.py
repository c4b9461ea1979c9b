"""The user's features: extra columns, and functions that are checked for look-ahead."""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl
import xxhash
from pydantic import BaseModel, ConfigDict, Field

from trainshed.config.secrets import blanked
from trainshed.errors import UserError
from trainshed.tables.arrays import Floats
from trainshed.tables.frames import is_frame
from trainshed.tables.timeline import timeline_of

_CHECKED_SERIES = 4
_CUTS = 12


class Function(BaseModel):
    """`function(bars, **the other keys)`, called with the polars frame of one symbol at a time."""

    model_config = ConfigDict(extra="allow", frozen=True)
    target: str = Field(alias="_target_")

    def locate(self) -> Callable[..., Any]:
        module, _, name = self.target.rpartition(".")
        try:
            function: Callable[..., Any] = getattr(import_module(module), name)
        except Exception as error:  # importing runs the user's code
            raise UserError(
                f"data.features: cannot load {self.target} ({type(error).__name__}: {error}). "
                "Name it as module.function, with the module's folder on PYTHONPATH."
            ) from None
        return function

    def version(self) -> str:
        """A digest of the function's file: new bars have no earlier values to compare with."""
        module = inspect.getmodule(inspect.unwrap(self.locate()))
        named = import_module(self.target.rpartition(".")[0])
        files = sorted({file for m in (module, named) if (file := getattr(m, "__file__", None))})
        return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:16]

    def imports(self) -> str:
        """A digest of the user's own modules that the function's file imports, however deep."""
        found = [import_module(self.target.rpartition(".")[0])]
        for module in found:
            for other in [inspect.getmodule(each) for each in vars(module).values()]:
                if other and other not in found and _is_own(other):
                    found.append(other)
        sources = sorted(Path(str(module.__file__)).read_bytes() for module in found[1:])
        return hashlib.sha256(b"".join(sources)).hexdigest()[:16]

    def compute(self, bars: pl.DataFrame) -> dict[str, Floats]:
        function = self.locate()
        try:
            result = function(bars.clone(), **(self.model_extra or {}))
            columns = _as_frame(result, bars, self._label()).cast(pl.Float64)
        except Exception as error:
            raise UserError(
                f"data.features: {self.target} failed on {len(bars)} bars "
                f"({type(error).__name__}: {error}). It gets one symbol's bars as a polars frame, "
                "and returns numbers for each bar: an expression, array, dict or frame."
            ) from error
        if len(columns) != len(bars):
            raise UserError(
                f"data.features: {self.target} returned {len(columns)} rows for {len(bars)} bars. "
                "Return one for each bar, null where there is no value yet."
            )
        return {column.name: column.to_numpy() for column in columns}

    def _label(self) -> str:
        shown = blanked(self.model_extra or {}, under="features")
        arguments = ",".join(f"{k}={json.dumps(v)}" for k, v in sorted(shown.items()))
        return self.target.rpartition(".")[2] + (f"({arguments})" if arguments else "")


def _is_own(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or sys.prefix)
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    return file.suffix == ".py" and not any(file.is_relative_to(each) for each in installed)


def _as_frame(result: Any, bars: pl.DataFrame, label: str) -> pl.DataFrame:
    if isinstance(result, Mapping) or is_frame(result):
        names = result if isinstance(result, Mapping) else result.columns
        return pl.DataFrame([_as_series(result[name], bars).alias(str(name)) for name in names])
    return _as_series(result, bars).alias(label).to_frame()


def _as_series(result: Any, bars: pl.DataFrame) -> pl.Series:
    if isinstance(result, pl.Expr):
        (result,) = bars.select(result).get_columns()
    return result if isinstance(result, pl.Series) else pl.Series(np.asarray(result, np.float64))


class OwnFeatures:
    """The values of `data.features` on some bars."""

    def __init__(self, features: tuple[str | Function, ...], frame: pl.DataFrame) -> None:
        self._features, self._frame = features, frame
        self._computed = {
            index: _computed(feature, self._series)
            for index, feature in enumerate(features)
            if isinstance(feature, Function)
        }

    def columns(self) -> Iterator[tuple[str, Floats]]:
        """NaN where a feature has no value."""
        for index, feature in enumerate(self._features):
            if isinstance(feature, str):
                yield feature, as_floats(self._frame[feature], "data.features")
            else:
                yield from _joined(self._computed[index])

    def names(self) -> list[str]:
        return [name for parts in self._computed.values() for name in parts[0]]

    def digest(self) -> str:
        """Of the functions' values, in single precision: processors differ in the last bits."""
        digest = xxhash.xxh3_64()
        for parts in self._computed.values():
            for _, values in _joined(parts):
                digest.update(np.where(np.isfinite(values), values, np.inf).astype(np.float32).data)
        return digest.hexdigest()

    def refuse_look_ahead(self) -> None:
        for index, parts in self._computed.items():
            function, series = self._features[index], self._series
            assert isinstance(function, Function)
            for code in sorted(range(len(series)), key=lambda i: -len(series[i]))[:_CHECKED_SERIES]:
                _refuse_look_ahead(function, series[code], parts[code])

    @cached_property
    def _series(self) -> list[pl.DataFrame]:
        return [_rebased(self._frame[rows]) for _, rows in timeline_of(self._frame).spans()]


def as_floats(column: pl.Series, option: str) -> Floats:
    """A column as floats, NaN where it has no finite value."""
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise UserError(
            f"{option} needs numbers, but the column {column.name} holds {column.dtype}."
        )
    values = column.cast(pl.Float64).to_numpy()
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, np.nan)


def _computed(function: Function, series: list[pl.DataFrame]) -> list[dict[str, Floats]]:
    parts = [function.compute(bars) for bars in series]
    if any(list(part) != list(parts[0]) for part in parts):
        raise UserError(
            f"data.features: {function.target} must name the same columns for every symbol."
        )
    return parts


def _joined(parts: list[dict[str, Floats]]) -> Iterator[tuple[str, Floats]]:
    return ((name, np.concatenate([part[name] for part in parts])) for name in parts[0])


def _rebased(bars: pl.DataFrame) -> pl.DataFrame:
    """Prices that are adjusted backwards give away later rolls and splits, so adjust forwards."""
    factor = bars["raw_close"][0] / bars["close"][0]
    return bars.with_columns(pl.col("open", "high", "low", "close") * (factor if factor > 0 else 1))


def _refuse_look_ahead(function: Function, bars: pl.DataFrame, whole: dict[str, Floats]) -> None:
    for length in _cuts(len(bars), whole):
        early = function.compute(bars.head(length))
        for name, values in whole.items():
            finite = np.abs(values[np.isfinite(values)])
            slack = 1e-9 * np.median(finite) if len(finite) else 0
            same = np.isclose(early.get(name, np.nan), values[:length], 1e-6, slack, equal_nan=True)
            if not same.all():
                raise UserError(
                    f"data.features: {function.target} looks ahead. Its value of {name} for "
                    f"{bars['symbol'][0]} at {bars['time'][int(same.argmin())]} changes when "
                    f"the bars after {bars['time'][length - 1]} are removed. Use only each bar "
                    "and those before it: no negative shift, centred window, backward fill or "
                    "statistic of the whole column."
                )


def _cuts(length: int, whole: dict[str, Floats]) -> list[int]:
    """Lengths spread over the series, and some that end just where a value changes.

    The latter catch what looks ahead only now and then, such as a mark on each peak.
    """
    least = length // 4 + 1
    cuts = np.linspace(least, length - 1, _CUTS).astype(int).tolist()
    for values in whole.values():
        changes = np.flatnonzero(np.diff(np.nan_to_num(values[least:], posinf=0, neginf=0)))
        cuts += (changes[: _CUTS // 2] + least + 2).tolist()
    return sorted(cut for cut in set(cuts[: 5 * _CUTS]) if 0 < cut < length)
