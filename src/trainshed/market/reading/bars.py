"""What the reader returns, and the helpers that its steps share."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self, SupportsInt

import numpy as np
import polars as pl

from trainshed.errors import counted, some

PRICES = ("open", "high", "low", "close")
COLUMNS = ("symbol", "time", *PRICES, "volume", "contract", "raw_close")
# Parquet metadata of the files that `inspect --out` writes, whose rolls must not be adjusted twice.
ADJUSTED = {"trainshed": "adjusted bars"}
NO_OPEN = "no_open"  # while reading, a column that marks the bars whose close stands in for it

# Of each row and the one before it, in a frame that is sorted by symbol and time.
SAME_SYMBOL = (pl.col("symbol") == pl.col("symbol").shift()).fill_null(False)
REPEATED = SAME_SYMBOL & (pl.col("time") == pl.col("time").shift())
STEP = pl.when(SAME_SYMBOL).then(pl.col("time").to_physical().diff())


@dataclass(frozen=True)
class Roll:
    symbol: str
    time: datetime  # of the new contract's first bar
    old: str
    new: str
    ratio: float  # the new contract's price over the old one's


@dataclass(frozen=True)
class Layout:
    """What was detected in one file, or in several that are alike."""

    example: str
    facts: dict[str, str]
    columns: dict[str, str]
    files: int = 1


@dataclass(kw_only=True)
class ReadNotes:
    """What the reader finds on its way. No row leaves without being counted here."""

    dropped: dict[str, int] = field(default_factory=dict)  # rows, by reason
    warnings: list[str] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    rolls: list[Roll] = field(default_factory=list)
    # Daily bars keep their date. This holds the UTC offsets, in minutes, that were stated with
    # the first and the last date of each symbol.
    offsets: dict[str, tuple[int, int]] = field(default_factory=dict)
    unfinished: list[str] = field(default_factory=list)  # symbols whose last bar is not over

    def count(self, reason: str, rows: SupportsInt) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(rows)

    def drop(self, frame: pl.DataFrame, rows: pl.Series, reason: str) -> pl.DataFrame:
        self.count(reason, rows.sum())
        return frame.filter(~rows) if rows.any() else frame

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def all_warnings(self) -> list[str]:
        return self.warnings + (
            [f"Rows dropped: {describe_dropped(self.dropped)}."] if self.dropped else []
        )

    def warn_of(self, frame: pl.DataFrame, rows: pl.Series, text: str) -> None:
        """If there are such rows. In `text`, `{bars}` counts them and `{first}` names one."""
        if rows.any():
            self.warn(text.format(bars=counted(rows.sum(), "bar"), first=first_of(frame, rows)))


@dataclass
class Bars(ReadNotes):
    """`frame` has `COLUMNS` and then any extras, sorted by symbol and time and unique on both.

    Prices are positive and adjusted; `raw_close` is the close as the file states it.
    """

    frame: pl.DataFrame

    def are_unfinished(self) -> pl.Series:
        newest = pl.col("time") == pl.col("time").max()
        named = pl.col("symbol").is_in(self.unfinished)
        return self.frame.select(newest & named).to_series()

    def finished(self) -> Self:
        """Without the bars whose interval is not over, which would pass for quiet ones."""
        if not self.unfinished:
            return self
        rows = self.are_unfinished()
        warning = (
            f"Left out the last bar of {some(self.unfinished)}: it is unfinished, since the data "
            f"ends sooner in its interval than usual (first: {first_of(self.frame, rows)})."
        )
        frame, warnings = self.frame.filter(~rows), [*self.warnings, warning]
        return replace(self, frame=frame, warnings=warnings, unfinished=[])


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items())


def rows_where(frame: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    return frame.lazy().select(condition.fill_null(False)).collect().to_series()


def symbols_of(frame: pl.DataFrame) -> list[str]:
    return frame["symbol"].unique().cast(pl.String).sort().to_list()


def first_of(frame: pl.DataFrame, rows: pl.Series) -> str:
    """Name the first of some bars, so that the user can look it up."""
    row = frame.row(rows.arg_true()[0], named=True)
    return f"{row['symbol']} at {row['time']:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def with_sorted_symbols(frame: pl.DataFrame) -> pl.DataFrame:
    """Make `symbol` an Enum of the names in use, whose codes sort as the names do."""
    names = pl.Enum(symbols_of(frame))
    return frame if frame["symbol"].dtype == names else frame.cast({"symbol": names})


def rename_symbols(symbols: pl.Series, names: dict[str, str]) -> pl.Series:
    """Rename the members of an Enum without making a string for each row."""
    new = pl.Series([names.get(name, name) for name in symbols.dtype.categories])  # type: ignore[attr-defined]
    return new.cast(pl.Enum(new.unique().sort())).gather(symbols.to_physical()).alias(symbols.name)


def sort_bars(frame: pl.DataFrame) -> pl.DataFrame:
    """Sort by symbol and time; equal rows keep their order. `frame` is left empty."""
    code, time = pl.col("symbol").to_physical(), pl.col("time").to_physical()
    ahead = (code > code.shift()) | ((code == code.shift()) & (time >= time.shift()))
    if frame.select(ahead.all()).item():
        return frame
    codes, times = frame.select(code, time)
    return move_rows(frame, pl.Series(np.lexsort((times.to_numpy(), codes.to_numpy()))))


def move_rows(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Move rows out of `frame` a column at a time, so that memory never holds it twice."""
    rows = rows.cast(pl.UInt32)
    return pl.DataFrame([frame.drop_in_place(name).gather(rows) for name in frame.columns])
