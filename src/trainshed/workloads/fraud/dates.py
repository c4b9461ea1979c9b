"""The dates that a fraud model learns from, and the split to use after another model's."""

from contextlib import suppress
from functools import partial

from pydantic import TypeAdapter

from trainshed.errors import UserError
from trainshed.market.dates import later_split
from trainshed.market.splits import Split
from trainshed.market.timeline import iso, zone_of
from trainshed.runs.lineage import Dates, Seen, Time
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.splits import check_labels, split_rows


def dates_of(data: Transactions) -> Dates:
    """Validation ends `label_delay` before the test, but its labels are known only by then."""
    zone, splits = zone_of(data.frame["time"]), data.splits
    val, test = (iso(int(data.ledger.time[rows[0]]), zone) for rows in (splits.val, splits.test))
    learnt = Seen(trained_before=val, validated_before=test)
    return Dates(learnt, summary=data.summary, later_split=partial(_later_split, data))


def _later_split(data: Transactions, val: Time, test: Time) -> str | None:
    """The first that leaves validation some frauds, despite the delay of the labels."""
    ledger, zone = data.ledger, zone_of(data.frame["time"])
    for least in (2**power for power in range(1, 40)):
        if (text := later_split(ledger.time, zone, least, val, test)) is None:
            break
        split: Split = TypeAdapter(Split).validate_python(
            [x.strip('"') for x in text[1:-1].split(",")]
        )
        with suppress(UserError):
            check_labels(ledger, split_rows(ledger, split, zone), lambda _: None)
            return text
    return None
