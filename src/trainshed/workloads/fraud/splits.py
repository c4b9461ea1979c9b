"""Splits in time. Every label that trains or chooses is known before the test starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainshed.errors import UserError
from trainshed.market.splits import Split, cut
from trainshed.market.timeline import DAY, Ints, Timeline, iso
from trainshed.workloads.fraud.ledger import Ledger

LEAST_TO_TRAIN = 5  # frauds
LEAST_TO_JUDGE = 30
_TITLES = ("training", "validation", "test")


class Splits(NamedTuple):
    """The labelled rows of each split. The others, and those of the gap, are only history."""

    train: Ints
    val: Ints
    test: Ints


def split_rows(ledger: Ledger, split: Split, zone: str | None) -> Splits:
    time = ledger.time
    val, test, end = cut(Timeline([""], np.zeros(len(time), int), time, zone), split).boundaries
    val_end, test_start, test_end = np.searchsorted(time, [test - ledger.delay, test, end])
    if isinstance(split[0], float):  # training and validation share what the gap leaves
        share = split[0] / (split[0] + float(split[1]))
        val = time[min(int(share * val_end), len(time) - 1)]
    val_start = np.searchsorted(time, val)
    if not 0 < val_start < val_end:
        raise UserError(
            f"No transaction is left for {'validation' if val_start else 'training'}: the data "
            f"runs from {day(time[0], zone)} to {day(time[-1], zone)}, the test starts on "
            f"{day(test, zone)}, and the labels of the {ledger.delay / DAY:g} days before it are "
            "not known by then. Use more days, a shorter data.label_delay or another data.split."
        )
    spans = ((0, val_start), (val_start, val_end), (test_start, test_end))
    return Splits(*(a + np.flatnonzero(ledger.labelled[a:b]) for a, b in spans))


def check_labels(ledger: Ledger, splits: Splits, warn: Callable[[str], None]) -> None:
    if not ledger.labelled.any():
        raise UserError("No transaction has a label. Is data.label the right column?")
    frauds = [int(ledger.fraud[rows].sum()) for rows in splits]
    counts = ", ".join(
        f"{title} {count:,} of {len(rows):,}"
        for title, count, rows in zip(_TITLES, frauds, splits, strict=True)
    )
    fix = "Use more data, or move the boundaries with data.split."
    if frauds[0] < LEAST_TO_TRAIN or not frauds[1] or not len(splits.test):
        raise UserError(
            f"Too few frauds to train on ({counts}). Training needs {LEAST_TO_TRAIN}, validation "
            f"one, and the test a labelled row. {fix}"
        )
    if frauds[0] == len(splits.train) or frauds[1] == len(splits.val):
        raise UserError(
            f"A split holds only frauds ({counts}). Is data.label the right column? An empty label "
            "means unknown: write 0 for a transaction that is no fraud."
        )
    if min(frauds) < LEAST_TO_JUDGE:
        warn(f"Too few frauds to trust any score ({counts}); each needs {LEAST_TO_JUDGE}. {fix}")


def thinned(rows: Ints, ledger: Ledger, least: int, seed: int) -> tuple[Ints, np.ndarray]:
    """Training rows with weights: every fraud, and a draw of the rest that weighs as all of them.

    The draw has 20 rows for each fraud, and no fewer than `least`.
    """
    is_fraud = ledger.fraud[rows]
    frauds, others = rows[is_fraud], rows[~is_fraud]
    size = min(len(others), max(least, 20 * len(frauds)))
    drawn = np.random.default_rng(seed).choice(others, size, replace=False)
    kept = np.sort(np.concatenate([frauds, drawn]))
    return kept, np.where(ledger.fraud[kept], 1, len(others) / size).astype(np.float32)


def day(time: int, zone: str | None) -> str:
    return iso(int(time), zone)[:10]
