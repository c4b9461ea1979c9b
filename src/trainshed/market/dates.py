"""The dates that a fit on a panel learns from, and the split to use after another fit's."""

from functools import partial

from trainshed.market.panel import Panel
from trainshed.runs.lineage import Dates, Seen


def dates_of(panel: Panel, *, refit: bool = False) -> Dates:
    summary = panel.summary
    if refit:
        return Dates(Seen.through(summary["last_time"]), scored=False)
    learnt = Seen(trained_before=summary["val_start"], validated_before=summary["test_start"])
    later = partial(later_split, panel.time, panel.time_zone, panel.horizon + 1)
    return Dates(learnt, later_split=later)


from trainshed.tables.splits import later_split  # noqa  # MOVED
