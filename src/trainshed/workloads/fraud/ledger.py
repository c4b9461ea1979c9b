"""Transactions as arrays, and finding those of one user or merchant before a given time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.tables.timeline import DAY, iso, zone_of
from trainshed.workloads.fraud.reading import party_key

MEMORY = 30 * DAY  # how far a look back reaches, beyond the delay of the labels


class OwnerIndex:
    """Numbered items, listed by owner and then by number."""

    def __init__(self, owners: Ints, items: Ints, limit: int) -> None:
        """`items` increase and lie below `limit`."""
        order = np.argsort(owners, kind="stable")
        self.owners, self.items, self._limit = owners[order], items[order], limit + 1
        self._keys = self.owners * self._limit + self.items

    def place(self, owners: Ints, items: Ints) -> Ints:
        """For each pair, the position of the owner's first item with at least that number."""
        return np.searchsorted(self._keys, owners * self._limit + items)


@dataclass(frozen=True)
class TransactionLedger:
    """Rows are in order of time, so "before a time" means "below a row number"."""

    time: Ints  # nanoseconds
    nodes: Ints  # [rows, 2]: the user's and the merchant's, from one numbering
    amount: Floats
    labelled: Mask
    fraud: Mask
    delay: int  # until a label is known, in nanoseconds
    zone: str | None

    @classmethod
    def of(cls, frame: pl.DataFrame, delay: int) -> Self:
        user, merchant = _codes(frame, "user"), _codes(frame, "merchant")
        return cls(
            time=frame["time"].to_physical().to_numpy(),
            nodes=np.stack([user, merchant + user.max() + 1], axis=1),
            amount=frame["amount"].to_numpy(),
            labelled=frame["label"].is_not_null().to_numpy(),
            fraud=frame["label"].fill_null(0).to_numpy() == 1,
            delay=delay,
            zone=zone_of(frame["time"]),
        )

    def __len__(self) -> int:
        return len(self.time)

    def date(self, time: int) -> str:
        return iso(int(time), self.zone)[:10]

    def older_than(self, span: int) -> Ints:
        """For each row, how many rows are more than `span` older."""
        return np.searchsorted(self.time, self.time - span)

    @cached_property
    def earlier(self) -> Ints:
        """For each row, how many rows it may see. Those of its own instant are not among them."""
        return self.older_than(0)

    @cached_property
    def labels_known(self) -> Ints:
        """For each row, how many rows' labels it may see."""
        return self.older_than(self.delay)

    @cached_property
    def forgotten(self) -> Ints:
        """For each row, how many rows are too old for it to see."""
        return self.older_than(self.delay + MEMORY)


def history_needed(delay: int) -> int:
    """How far back a score depends on anything: to its oldest neighbour's oldest history."""
    return 2 * (delay + MEMORY)


def _codes(frame: pl.DataFrame, role: str) -> Ints:
    """A row that names nobody gets a node of its own."""
    key = party_key(role)
    alone = key.n_unique() + key.is_null().cum_sum()
    return frame.select(key.rank("dense").fill_null(alone)).to_series().cast(pl.Int64).to_numpy()
