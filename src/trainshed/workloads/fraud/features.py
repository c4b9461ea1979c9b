"""A transaction's features: its own columns, and what was known of its user and merchant then.

The baseline gets this history too. Whatever one party's own past shows belongs here: left to the
network alone, it would be credited to the graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.tables.timeline import DAY, HOUR
from trainshed.workloads.fraud.ledger import OwnerIndex, TransactionLedger
from trainshed.workloads.fraud.reading import CATEGORY, NUMBER

MOST_LEVELS = 128  # of a category; rarer ones count as one
_LARGEST = 1e30  # XGBoost refuses what float32 rounds to infinity
WINDOWS = (1, 7, 30)  # days
_PARTS = 1000  # of a unit of money; sums of integers do not depend on where the history starts

NamedColumns = Iterator[tuple[str, Floats | Ints]]
Levels = dict[str, list[str]]  # of each category, in the order of their codes


class Encoding(BaseModel):
    """Columns are the transaction's own (categories first), then its history."""

    names: list[str]
    own: int  # how many are the transaction's own
    levels: Levels
    centre: list[float]  # of the numeric columns, after `_signed_log`
    spread: list[float]

    @property
    def numeric(self) -> list[str]:
        return self.names[len(self.levels) :]

    def scaled(self, values: Floats, names: list[str]) -> Floats:
        """The named columns as a network takes them: near unit size, and 0 where missing."""
        places = np.array([self.numeric.index(name) for name in names])
        centre, spread = (np.array(each, np.float32)[places] for each in (self.centre, self.spread))
        chosen = _signed_log(values[:, len(self.levels) + places])
        return np.nan_to_num((chosen - centre) / spread).clip(-10, 10)


@dataclass(frozen=True)
class Features:
    values: Floats  # [rows, names], float32
    encoding: Encoding

    @classmethod
    def fit(
        cls, frame: pl.DataFrame, ledger: TransactionLedger, training: Ints, levels: Levels
    ) -> Self:
        """With scales from the training rows."""
        own = _own_columns(frame, levels)
        columns = own | history(ledger)
        moments = [_moments(column[training]) for column in list(columns.values())[len(levels) :]]
        centre, spread = map(list, zip(*moments, strict=True))
        encoding = Encoding(
            names=list(columns), own=len(own), levels=levels, centre=centre, spread=spread
        )
        return cls(np.stack(list(columns.values()), axis=1, dtype=np.float32), encoding)

    @classmethod
    def encode(cls, frame: pl.DataFrame, ledger: TransactionLedger, encoding: Encoding) -> Self:
        columns = _own_columns(frame, encoding.levels) | history(ledger)
        chosen = [columns[name] for name in encoding.names]
        return cls(np.stack(chosen, axis=1, dtype=np.float32), encoding)


def levels_of(frame: pl.DataFrame, training: Ints) -> Levels:
    categories = frame.select(pl.selectors.starts_with(CATEGORY))
    return {cells.name: _commonest(cells.gather(training)) for cells in categories}


def display_name(name: str) -> str:
    """Without the `number:` or `category:` before a declared column's name."""
    return name.partition(":")[2] or name


def _own_columns(frame: pl.DataFrame, levels: Levels) -> dict[str, Floats]:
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


def _signed_log(values: Floats) -> Floats:
    return np.sign(values) * np.log1p(np.abs(values))


def _moments(column: Floats) -> tuple[float, float]:
    present = _signed_log(column[~np.isnan(column)]).astype(np.float64)
    # A floor, so that a column which barely moved in training cannot swamp the others later.
    return (float(present.mean()), max(float(present.std()), 0.05)) if len(present) else (0.0, 1.0)


def history(ledger: TransactionLedger) -> dict[str, Floats]:
    """A column is NaN where its window holds no transaction."""
    columns = {}
    for side, role in enumerate(("user", "merchant")):
        group = _Grouped(ledger, ledger.nodes[:, side])
        for name, values in (*_activity(group), *_frauds(group)):
            columns[f"{role}_{name}"] = group.by_row(values)
        if role == "user":
            for name, values in _spending(group, columns["user_amount_ratio"]):
                columns[f"user_{name}"] = group.by_row(values)
    user, merchant = ledger.nodes.T
    pair = _Grouped(
        ledger, np.unique(user * (merchant.max() + 1) + merchant, return_inverse=True)[1]
    )
    visits = pair.place(ledger.earlier) - pair.days_ago(WINDOWS[-1])
    return columns | {f"user_visits_{WINDOWS[-1]}d": pair.by_row(visits)}


class _Grouped:
    """The rows sorted by owner, an order that keeps every search in the processor's cache.

    A place is a position in that order, and `by_row` turns a result back into the ledger's.
    """

    def __init__(self, ledger: TransactionLedger, owners: Ints) -> None:
        self.ledger = ledger
        self._index = OwnerIndex(owners, np.arange(len(ledger)), len(ledger))
        self.rows = self._index.items

    def place(self, cuts: Ints) -> Ints:
        return self._index.place(self._index.owners, cuts[self.rows])

    def days_ago(self, days: int) -> Ints:
        return self.place(self.ledger.older_than(days * DAY))

    def mean(self, values: Floats, start: Ints, stop: Ints) -> Floats:
        sums = self.running_sum(np.rint(values * _PARTS).astype(np.int64))
        return _ratio(sums[stop] - sums[start], stop - start) / _PARTS

    def latest(self, marked: Mask, stop: Ints) -> Ints:
        """The place of the last marked row before `stop`. It may be another owner's."""
        after = np.where(marked[self.rows], np.arange(1, len(marked) + 1), 0)
        return np.maximum.accumulate(np.concatenate([[0], after]))[stop] - 1

    def amount_over(self, mean: Floats) -> Floats:
        return _ratio(self.ledger.amount[self.rows], mean).clip(-1e6, 1e6)

    def running_sum(self, values: np.ndarray) -> Ints:
        return np.concatenate([[0], np.cumsum(values[self.rows], dtype=np.int64)])

    def days_since(self, places: Ints, found: np.ndarray) -> Floats:
        time = self.ledger.time[self.rows]
        return np.where(found, (time - time[places]) / DAY, np.nan)

    def by_row(self, values: np.ndarray) -> Floats:
        column = np.empty(len(values), np.float32)
        column[self.rows] = values
        return column


def _activity(group: _Grouped) -> NamedColumns:
    stop = group.place(group.ledger.earlier)
    for days in WINDOWS:
        start = group.days_ago(days)
        mean = group.mean(group.ledger.amount, start, stop)
        yield f"count_{days}d", stop - start
        yield f"mean_amount_{days}d", mean
    yield "amount_ratio", group.amount_over(mean)
    yield "idle_days", group.days_since(stop - 1, stop > start)


def _spending(group: _Grouped, amount_ratio: Floats) -> NamedColumns:
    """These show a spree, which `amount_ratio` misses because a spree raises the mean too."""
    day, week, month = map(group.days_ago, WINDOWS)
    yield "older_amount_ratio", group.amount_over(group.mean(group.ledger.amount, month, week))
    squares = np.nan_to_num(amount_ratio.astype(np.float64), nan=1).clip(0, 100) ** 2
    stop = group.place(group.ledger.earlier)
    yield "spree_1d", group.mean(squares, day, stop)
    yield "spree_7d", group.mean(squares, week, stop)


def _frauds(group: _Grouped) -> NamedColumns:
    """These windows end where the known labels do."""
    ledger = group.ledger
    frauds, labels = group.running_sum(ledger.fraud), group.running_sum(ledger.labelled)
    stop = group.place(ledger.labels_known)
    for days in WINDOWS:
        start = group.place(ledger.older_than(ledger.delay + days * DAY))
        found = frauds[stop] - frauds[start]
        yield f"fraud_rate_{days}d", _ratio(found, labels[stop] - labels[start])
    yield f"frauds_{days}d", found
    yield "days_since_fraud", group.days_since(group.latest(ledger.fraud, stop), found > 0)
    genuine = group.latest(ledger.labelled & ~ledger.fraud, stop)
    yield "frauds_in_a_row", frauds[stop] - frauds[np.maximum(genuine + 1, start)]


def _ratio(above: np.ndarray, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)
