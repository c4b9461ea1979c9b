"""A length of time as a config states it: a number of rows, or a duration such as 45d."""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from trainshed.errors import UserError
from trainshed.tables.arrays import Ints
from trainshed.tables.timeline import DAY, HOUR, MINUTE, SECOND, stamps

_FIXED = {"s": SECOND, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "y": 12}
_LONGEST = 60 * 366 * DAY  # so that no time leaves the range of nanoseconds
_EXAMPLES = "30min, 12h, 45d, 2w, 3mo or 5y"


def _parts(text: str) -> tuple[int, str]:
    match = re.fullmatch(r"(\d+) ?(s|min|mo|m|[hdwyHDWY])", text)
    if not match:
        raise ValueError(f"give a duration with its unit, such as 0d, {_EXAMPLES}")
    count, unit = int(match[1]), match[2].lower()
    if count * (_FIXED.get(unit) or _MONTHS[unit] * 30 * DAY) > _LONGEST:
        raise ValueError("must be at most 60 years")
    return count, unit


def _duration(value: Any) -> str:
    count, unit = _parts("0d" if value == 0 else str(value))
    return f"{count}{unit}"


def _span(value: Any) -> int | str:
    if not re.fullmatch(r"-?\d+", str(value)):
        return _duration(value)
    if int(value) < 0:
        raise ValueError(f"give a number of rows, or a duration such as {_EXAMPLES}")
    return int(value)


Duration = Annotated[str, BeforeValidator(_duration)]
Span = Annotated[int | str, BeforeValidator(_span)]


def moved(time: Ints, duration: str, zone: str | None = None, sign: int = 1) -> Ints:
    """Times later by `duration`, or earlier. Days and months are those of the zone's calendar."""
    count, unit = _parts(duration)
    if _FIXED.get(unit, DAY) < DAY or (unit in _FIXED and not zone):
        return time + sign * count * _FIXED[unit]
    wall = stamps(time, zone).dt.replace_time_zone(None).dt.offset_by(f"{sign * count}{unit}")
    plain = wall.to_physical().to_numpy()
    if not zone:
        return plain
    there = wall.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
    # In the hour that the clocks skip, the offset from UTC is the one before the move.
    offset = time - stamps(time, zone).dt.replace_time_zone(None).to_physical().to_numpy()
    return np.where(there.is_null(), plain + offset, there.to_physical().fill_null(0).to_numpy())


def is_intraday(times: Ints) -> bool:
    """Of distinct, rising times."""
    return len(times) > 1 and bool(np.median(np.diff(times)) < 20 * HOUR)


def refuse_minutes_for_months(key: str, span: int | str | None, times: Ints) -> None:
    """A lag of a minute, where a month was meant, would be a leak."""
    if isinstance(span, str) and _parts(span)[1] == "m" and not is_intraday(times):
        raise UserError(
            f"{key}={span} would be minutes, but the rows are a day or more apart. "
            f"Write {span}o for months, or {span}in for minutes."
        )
