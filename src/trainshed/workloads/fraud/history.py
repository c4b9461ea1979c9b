"""What was known of a transaction's user and merchant when it was made.

The baseline gets these too. What one party's own past shows belongs here: left to the network
alone, it would be credited to the graph.
"""

from collections.abc import Iterator

import numpy as np

from trainshed.market.timeline import DAY, Floats, Ints, Mask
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
        if role == "user":
            for name, values in _spending(past, columns["user_amount_ratio"]):
                columns[f"user_{name}"] = past.by_row(values)
    user, merchant = ledger.nodes.T
    pair = _Past(ledger, np.unique(user * (merchant.max() + 1) + merchant, return_inverse=True)[1])
    visits = pair.place(ledger.earlier) - pair.days_ago(WINDOWS[-1])
    return columns | {f"user_visits_{WINDOWS[-1]}d": pair.by_row(visits)}


class _Past:
    """The rows grouped by owner. Working in that order keeps every search in the cache."""

    def __init__(self, ledger: Ledger, owners: Ints) -> None:
        self.ledger = ledger
        self._index = Index(owners, np.arange(len(ledger)), len(ledger))
        self.rows = self._index.items

    def place(self, cuts: Ints) -> Ints:
        return self._index.place(self._index.owners, cuts[self.rows])

    def days_ago(self, days: int) -> Ints:
        return self.place(self.ledger.older_than(days * DAY))

    def mean(self, values: Floats, start: Ints, stop: Ints) -> Floats:
        sums = self.totals(np.rint(values * _PARTS).astype(np.int64))
        return _ratio(sums[stop] - sums[start], stop - start) / _PARTS

    def latest(self, marked: Mask, stop: Ints) -> Ints:
        """The place of the last marked row before `stop`. It may be another owner's."""
        after = np.where(marked[self.rows], np.arange(1, len(marked) + 1), 0)
        return np.maximum.accumulate(np.concatenate([[0], after]))[stop] - 1

    def against(self, mean: Floats) -> Floats:
        return _ratio(self.ledger.amount[self.rows], mean).clip(-1e6, 1e6)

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
    stop = past.place(past.ledger.earlier)
    for days in WINDOWS:
        start = past.days_ago(days)
        mean = past.mean(past.ledger.amount, start, stop)
        yield f"count_{days}d", stop - start
        yield f"mean_amount_{days}d", mean
    yield "amount_ratio", past.against(mean)
    yield "idle_days", past.days_since(stop - 1, stop > start)


def _spending(past: _Past, amount_ratio: Floats) -> Named:
    """A spree raises the mean that `amount_ratio` goes by, and so hides itself there."""
    day, week, month = map(past.days_ago, WINDOWS)
    yield "older_amount_ratio", past.against(past.mean(past.ledger.amount, month, week))
    squares = np.nan_to_num(amount_ratio.astype(np.float64), nan=1).clip(0, 100) ** 2
    stop = past.place(past.ledger.earlier)
    yield "spree_1d", past.mean(squares, day, stop)
    yield "spree_7d", past.mean(squares, week, stop)


def _frauds(past: _Past) -> Named:
    """These windows end where the known labels do."""
    ledger = past.ledger
    frauds, labels = past.totals(ledger.fraud), past.totals(ledger.labelled)
    stop = past.place(ledger.settled)
    for days in WINDOWS:
        start = past.place(ledger.older_than(ledger.delay + days * DAY))
        found = frauds[stop] - frauds[start]
        yield f"fraud_rate_{days}d", _ratio(found, labels[stop] - labels[start])
    yield f"frauds_{days}d", found
    yield "days_since_fraud", past.days_since(past.latest(ledger.fraud, stop), found > 0)
    genuine = past.latest(ledger.labelled & ~ledger.fraud, stop)
    yield "frauds_in_a_row", frauds[stop] - frauds[np.maximum(genuine + 1, start)]


def _ratio(above: np.ndarray, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)
