"""The dates that a fit on a panel learns from, and the split to use after another fit's."""

from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import Ints, iso
from trainshed.runs.lineage import Dates, Seen, Time


def dates_of(panel: Panel, *, refit: bool = False) -> Dates:
    summary = panel.summary
    if refit:
        return Dates(Seen.through(summary["last_time"]), scored=False)
    learnt = Seen(trained_before=summary["val_start"], validated_before=summary["test_start"])
    later = partial(later_split, panel.time, panel.time_zone, panel.horizon + 1)
    return Dates(learnt, later_split=later)


def later_split(time: Ints, zone: str | None, least: int, val: Time, test: Time) -> str | None:
    """`data.split` with at least `least` times in each held-out part, if so many follow."""
    times = np.unique(time)
    start, stop = np.searchsorted(times, [_nanoseconds(each, zone) for each in (val, test)])
    if stop - start < least:
        stop = start + (len(times) - start) // 2
    if min(stop - start, len(times) - stop) < least:
        return None
    if isinstance(val, int):  # steps are split by fractions, here rounded up
        first, second = np.ceil(np.array([start, stop]) / len(times) * 1e9).astype(int)
        parts = [f"{each / 1e9:.9f}".rstrip("0") for each in np.diff([0, first, second, 10**9])]
    else:
        texts = (iso(int(times[index]), zone) for index in (start, stop))
        parts = [text[:10] if "T00:00:00" in text else f'"{text}"' for text in texts]
    return f"[{','.join(parts)}]"


def _nanoseconds(time: Time, zone: str | None) -> int:
    if isinstance(time, int):
        return time * 10**9
    moment = datetime.fromisoformat(time)
    if not (zone and moment.tzinfo):
        moment = moment.replace(tzinfo=ZoneInfo(zone or "UTC"))
    return round(moment.timestamp() * 1e6) * 1000
