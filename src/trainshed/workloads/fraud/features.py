"""The table of features, and what is learnt from the training rows to encode it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from trainshed.market.timeline import HOUR, Floats, Ints
from trainshed.workloads.fraud.history import history
from trainshed.workloads.fraud.ledger import Ledger
from trainshed.workloads.fraud.reading import CATEGORY, NUMBER

MOST_LEVELS = 128  # of a category; rarer ones count as one
_LARGEST = 1e30  # XGBoost refuses what float32 rounds to infinity
Levels = dict[str, list[str]]  # of each category, in the order of their codes


class Encoding(BaseModel):
    """Columns are the transaction's own (categories first), then its history."""

    names: list[str]
    own: int
    levels: Levels
    centre: list[float]  # of the numeric columns, after `_compressed`
    spread: list[float]

    @property
    def numeric(self) -> list[str]:
        return self.names[len(self.levels) :]

    def scaled(self, values: Floats, names: list[str]) -> Floats:
        """The named columns as a network takes them: near unit size, and 0 where missing."""
        places = np.array([self.numeric.index(name) for name in names])
        centre, spread = (np.array(each, np.float32)[places] for each in (self.centre, self.spread))
        chosen = _compressed(values[:, len(self.levels) + places])
        return np.nan_to_num((chosen - centre) / spread).clip(-10, 10)


@dataclass(frozen=True)
class Features:
    values: Floats  # [rows, names], float32
    encoding: Encoding

    @classmethod
    def learnt(
        cls, frame: pl.DataFrame, ledger: Ledger, training: Ints, levels: Levels | None = None
    ) -> Self:
        levels = levels or levels_of(frame, training)
        own = _own(frame, levels)
        columns = own | history(ledger)
        moments = [_moments(column[training]) for column in list(columns.values())[len(levels) :]]
        centre, spread = map(list, zip(*moments, strict=True))
        encoding = Encoding(
            names=list(columns), own=len(own), levels=levels, centre=centre, spread=spread
        )
        return cls(np.stack(list(columns.values()), axis=1, dtype=np.float32), encoding)

    @classmethod
    def of(cls, frame: pl.DataFrame, ledger: Ledger, encoding: Encoding) -> Self:
        columns = _own(frame, encoding.levels) | history(ledger)
        chosen = [columns[name] for name in encoding.names]
        return cls(np.stack(chosen, axis=1, dtype=np.float32), encoding)


def levels_of(frame: pl.DataFrame, training: Ints) -> Levels:
    categories = frame.select(pl.selectors.starts_with(CATEGORY))
    return {cells.name: _commonest(cells.gather(training)) for cells in categories}


def shown(name: str) -> str:
    """A declared column goes by the user's name for it."""
    return name.partition(":")[2] or name


def _own(frame: pl.DataFrame, levels: Levels) -> dict[str, Floats]:
    time = pl.col("time").dt
    codes = (
        pl.col(name).fill_null("").cast(pl.Enum(known), strict=False).to_physical()
        for name, known in levels.items()
    )
    table = frame.select(
        *codes,
        "amount",
        (time.time().to_physical() // HOUR).alias("hour"),
        time.weekday().alias("weekday"),
        pl.selectors.starts_with(NUMBER).clip(-_LARGEST, _LARGEST),
    )
    return {cells.name: cells.cast(pl.Float32).to_numpy() for cells in table}


def _commonest(cells: pl.Series) -> list[str]:
    counts = cells.fill_null("").alias("level").value_counts()
    return counts.sort("count", "level", descending=True)["level"].head(MOST_LEVELS).to_list()


def _compressed(values: Floats) -> Floats:
    return np.sign(values) * np.log1p(np.abs(values))


def _moments(column: Floats) -> tuple[float, float]:
    present = _compressed(column[~np.isnan(column)]).astype(np.float64)
    # A floor, so that a column which barely moved in training cannot swamp the others later.
    return (float(present.mean()), max(float(present.std()), 0.05)) if len(present) else (0.0, 1.0)
