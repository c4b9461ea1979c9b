"""Splits in time. Every label that trains or chooses is known before the test starts."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from trainshed.errors import UserError
from trainshed.runs.lineage import Dates, Seen, Time
from trainshed.tables.arrays import Ints
from trainshed.tables.splits import Split, find_cuts, later_split
from trainshed.tables.timeline import DAY, iso
from trainshed.workloads.fraud.ledger import TransactionLedger

LEAST_TO_TRAIN = 5  # frauds
LEAST_TO_JUDGE = 30
_TITLES = ("training", "validation", "test")


class Splits(NamedTuple):
    """The labelled rows of each split. The others, and those of the gap, are only history."""

    train: Ints
    val: Ints
    test: Ints


def split_transactions(ledger: TransactionLedger, split: Split) -> Splits:
    time = ledger.time
    val, test, end = find_cuts(time, ledger.zone, split).boundaries
    val_end, test_start, test_end = np.searchsorted(time, [test - ledger.delay, test, end])
    if isinstance(split[0], float):  # training and validation share what the gap leaves
        share = split[0] / (split[0] + float(split[1]))
        val = time[min(int(share * val_end), len(time) - 1)]
    val_start = np.searchsorted(time, val)
    if not 0 < val_start < val_end:
        raise UserError(
            f"No transaction is left for {'validation' if val_start else 'training'}: the data "
            f"runs from {ledger.date(time[0])} to {ledger.date(time[-1])}, the test starts on "
            f"{ledger.date(test)}, and the labels of the {ledger.delay / DAY:g} days before it are "
            "not known by then. Use more days, a shorter data.label_delay or another data.split."
        )
    spans = ((0, val_start), (val_start, val_end), (test_start, test_end))
    return Splits(*(a + np.flatnonzero(ledger.labelled[a:b]) for a, b in spans))


def check_labels(ledger: TransactionLedger, splits: Splits) -> list[str]:
    """Refuses splits that cannot be trained on. Returns warnings."""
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
        return [f"Too few frauds to trust any score ({counts}); each needs {LEAST_TO_JUDGE}. {fix}"]
    return []


def downsample(
    rows: Ints, ledger: TransactionLedger, least: int, seed: int
) -> tuple[Ints, np.ndarray]:
    """Training rows with weights: every fraud, and a draw of the rest that weighs as all of them.

    The draw has 20 rows for each fraud, and no fewer than `least`.
    """
    is_fraud = ledger.fraud[rows]
    frauds, others = rows[is_fraud], rows[~is_fraud]
    size = min(len(others), max(least, 20 * len(frauds)))
    drawn = np.random.default_rng(seed).choice(others, size, replace=False)
    kept = np.sort(np.concatenate([frauds, drawn]))
    return kept, np.where(ledger.fraud[kept], 1, len(others) / size).astype(np.float32)


def dates_of(ledger: TransactionLedger, splits: Splits, summary: dict[str, Any]) -> Dates:
    """Validation counts as reaching the test's start, since only then are its labels known."""
    val, test = (iso(int(ledger.time[rows[0]]), ledger.zone) for rows in (splits.val, splits.test))
    learnt = Seen(trained_before=val, validated_before=test)
    return Dates(learnt, summary=summary, later_split=partial(_later_split, ledger))


def _later_split(ledger: TransactionLedger, val: Time, test: Time) -> str | None:
    """A `data.split` after these dates that leaves validation frauds, despite the labels' delay."""
    for least in (2**power for power in range(1, 40)):
        if (text := later_split(ledger.time, ledger.zone, least, val, test)) is None:
            break
        parts = [part.strip('"') for part in text[1:-1].split(",")]
        with suppress(UserError):
            check_labels(
                ledger, split_transactions(ledger, TypeAdapter(Split).validate_python(parts))
            )
            return text
    return None
