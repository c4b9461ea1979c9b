"""What `trainshed inspect data=table` shows: a table's series, and its columns' roles."""

from collections import Counter
from typing import Any

import numpy as np

from trainshed.tables.arrays import Ints
from trainshed.tables.frequency import Frequency
from trainshed.tables.timeline import DAY, SECOND, iso, timeline_of
from trainshed.workloads.forecasting.table import without_cards
from trainshed.workloads.forecasting.table_reading import TableSeries
from trainshed.workloads.forecasting.table_roles import FILE, INPUTS


def summarize(table: TableSeries) -> dict[str, Any]:
    """As plain data. Without dates, the times are steps."""
    warnings = list(table.warnings)
    frame, _ = without_cards(table.frame, warnings)
    timeline, values = timeline_of(frame), frame["value"].to_numpy()
    has_clock = timeline.zone or (timeline.time % DAY).any()

    def shown(time: int) -> str | int:
        text = iso(time, timeline.zone)
        return (text if has_clock else text[:10]) if table.dated else time // SECOND

    series = []
    for code, rows in timeline.spans():
        time, seen = timeline.time[rows], values[rows][np.isfinite(values[rows])]
        series.append(
            {
                "symbol": timeline.symbols[code],
                "rows": len(time),
                "first_time": shown(int(time[0])),
                "last_time": shown(int(time[-1])),
                "frequency": _frequency(time, timeline.zone) if table.dated else "step",
                "missing": len(time) - len(seen),
                "first_value": float(seen[0]) if len(seen) else None,
                "last_value": float(seen[-1]) if len(seen) else None,
            }
        )
    frequencies = Counter(row["frequency"] for row in series)
    return {
        "series": series,
        "frequency": frequencies.most_common(1)[0][0],
        "roles": _roles(table),
        "warnings": warnings,
    }


def _frequency(time: Ints, zone: str | None) -> str | None:
    frequency = Frequency.of(time, zone)
    return frequency.name if frequency else None


def _roles(table: TableSeries) -> dict[str, list[str]]:
    named = table.roles.named()
    roles = {role: [n for r, n in named if r == role] for role in ("time", "series", *INPUTS)}
    used = {FILE, *(name for _, name in named)}
    return roles | {"unused": [name for name in table.columns if name not in used]}
