"""What was known of a transaction's user and merchant when it was made."""

from collections.abc import Iterator

import numpy as np

from trainshed.market.timeline import DAY, Floats, Ints
from trainshed.workloads.fraud.ledger import Index, Ledger

WINDOWS = (1, 7, 30)  # days
_PARTS = 1000  # of a unit of money; sums of integers do not depend on where the history starts

Named = Iterator[tuple[str, Floats | Ints]]


def history(ledger: Ledger) -> dict[str, Floats]:
    """A column is NaN where there is nothing to go by."""
    columns = {}
    for side, role in enumerate(("user", "merchant")):
        past = _Past(ledger, ledger.nodes[:, side])
        for name, values in (*_activity(past), *_frauds(past)):
            columns[f"{role}_{name}"] = past.by_row(values)
    user, merchant = ledger.nodes.T
    pair = _Past(ledger, np.unique(user * (merchant.max() + 1) + merchant, return_inverse=True)[1])
    visits = pair.place(ledger.earlier) - pair.place(ledger.older_than(WINDOWS[-1] * DAY))
    return columns | {f"user_visits_{WINDOWS[-1]}d": pair.by_row(visits)}


class _Past:
    """The rows grouped by owner. Working in that order keeps every search in the cache."""

    def __init__(self, ledger: Ledger, owners: Ints) -> None:
        self.ledger = ledger
        self._index = Index(owners, np.arange(len(ledger)), len(ledger))
        self.rows = self._index.items

    def place(self, cuts: Ints) -> Ints:
        return self._index.place(self._index.owners, cuts[self.rows])

    def totals(self, values: np.ndarray) -> Ints:
        return np.concatenate([[0], np.cumsum(values[self.rows], dtype=np.int64)])

    def days_since(self, places: Ints, found: np.ndarray) -> Floats:
        time = self.ledger.time[self.rows]
        return np.where(found, (time - time[places]) / DAY, np.nan)

    def by_row(self, values: np.ndarray) -> Floats:
        column = np.empty(len(values), np.float32)
        column[self.rows] = values
        return column


def _activity(past: _Past) -> Named:
    ledger = past.ledger
    stop, sums = (
        past.place(ledger.earlier),
        past.totals(np.rint(ledger.amount * _PARTS).astype(np.int64)),
    )
    for days in WINDOWS:
        start = past.place(ledger.older_than(days * DAY))
        mean = _ratio(sums[stop] - sums[start], stop - start) / _PARTS
        yield f"count_{days}d", stop - start
        yield f"mean_amount_{days}d", mean
    yield "amount_ratio", _ratio(ledger.amount[past.rows], mean).clip(-1e6, 1e6)
    yield "idle_days", past.days_since(stop - 1, stop > start)


def _frauds(past: _Past) -> Named:
    """These windows end where the known labels do."""
    ledger = past.ledger
    frauds, labels = past.totals(ledger.fraud), past.totals(ledger.labelled)
    stop = past.place(ledger.settled)
    for days in WINDOWS:
        start = past.place(ledger.older_than(ledger.delay + days * DAY))
        found = frauds[stop] - frauds[start]
        yield f"fraud_rate_{days}d", _ratio(found, labels[stop] - labels[start])
    latest = np.maximum.accumulate(np.where(ledger.fraud[past.rows], np.arange(len(ledger)), 0))
    yield "days_since_fraud", past.days_since(latest[stop - 1], found > 0)


def _ratio(above: np.ndarray, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)
