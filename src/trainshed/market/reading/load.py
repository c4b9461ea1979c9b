"""The reader's entry points."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from trainshed.config.errors import UserError, suggest
from trainshed.market.reading.options import ReadOptions
from trainshed.tables.files import find_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bars:
    frame: pl.DataFrame
    dropped: dict[str, int]
    warnings: list[str]


def load_bars(path: str, options: ReadOptions, extra: Sequence[str] = ()) -> Bars:
    frames = []
    for file in find_files(path):
        if file.suffix == ".parquet":
            frame = pl.read_parquet(file)
        else:
            with file.open() as stream:
                separator = "\t" if "\t" in stream.readline() else ","
            frame = pl.read_csv(
                file,
                separator=separator,
                null_values="null",
                try_parse_dates=True,
                infer_schema_length=None,
            )
        frames.append(_standard(frame, file.stem, extra))
    return _finish(pl.concat(frames), options)


def bars_from_frame(frame: Any, options: ReadOptions, extra: Sequence[str] = ()) -> Bars:
    if not isinstance(frame, pl.DataFrame):
        frame = pl.from_pandas(
            frame.reset_index(names="time" if frame.index.dtype.kind == "M" else None)
        )
    return _finish(_standard(frame, "series", extra), options)


def read_bars(path: str, **options: Any) -> pl.DataFrame:
    bars = load_bars(str(path), ReadOptions(**options))
    for warning in bars.warnings:
        log.warning(warning)
    return bars.frame


def _standard(frame: pl.DataFrame, symbol: str, extra: Sequence[str]) -> pl.DataFrame:
    for name in extra:
        if name not in frame.columns:
            raise UserError(f"There is no column {name!r}. {suggest(name, frame.columns)}")
    names = {name.lower(): pl.col(name) for name in frame.columns}
    time = next(names[name] for name in ("time", "timestamp", "datetime", "date") if name in names)
    close = names["close"].cast(pl.Float64)
    factor = names.get("adj close", close) / close
    return frame.select(
        names.get("symbol", pl.lit(symbol)).cast(pl.String).alias("symbol"),
        time.dt.cast_time_unit("ns").alias("time")
        if frame.select(time).dtypes[0] != pl.Date
        else time.cast(pl.Datetime("ns")).alias("time"),
        *(
            (names.get(role, close) * factor).alias(role)
            for role in ("open", "high", "low", "close")
        ),
        names.get("volume", pl.lit(None)).cast(pl.Float64).alias("volume"),
        pl.lit(None, pl.Categorical).alias("contract"),
        close.alias("raw_close"),
        *(pl.col(name).cast(pl.Float64) for name in extra),
    )


def _finish(frame: pl.DataFrame, options: ReadOptions) -> Bars:
    if options.symbols:
        frame = frame.filter(pl.col("symbol").is_in(options.symbols))
    kept = frame.filter(pl.col("close") > 0).unique(["symbol", "time"]).sort("symbol", "time")
    symbols = pl.Enum(kept["symbol"].unique().sort())
    return Bars(kept.cast({"symbol": symbols}), {"invalid": len(frame) - len(kept)}, [])
