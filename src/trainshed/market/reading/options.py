"""The `data.*` keys that steer reading."""

import re
import zoneinfo
from datetime import time, timedelta
from typing import Any, Literal

from pydantic import Field, field_validator

from trainshed.config.errors import suggest
from trainshed.config.parts import Settings

ROLES = ("symbol", "date", "time", "open", "high", "low", "close", "adj_close", "volume")
_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class ReadOptions(Settings):
    """How to read bars. Most files need none of these."""

    symbols: list[str] | None = Field(
        None, description="Keep only these symbols, futures roots (ES) or contracts (ESH4)."
    )
    timezone: str | None = Field(
        None,
        description="The zone of times that state no offset, and the zone that all times are "
        "shown in, such as America/New_York.",
    )
    resample: str | None = Field(None, description="Build coarser bars: 30s, 5m, 1h, 1d or 1w.")
    hours: str | None = Field(
        None, description="Keep bars from the first time up to the second, such as 09:30-16:00."
    )
    columns: dict[str, str] = Field(
        default_factory=dict,
        description=f"Which column plays a role ({', '.join(ROLES)}), where its name does not say.",
    )
    dayfirst: bool | None = Field(
        None, description="Whether 01/02/2024 is 1 February, where the file does not show it."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark, where the file does not show it (1,234)."
    )

    @field_validator("symbols", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and not value:
            raise ValueError("name at least one symbol, or leave it unset to keep all")
        return [value] if isinstance(value, str | int) else value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str | None) -> str | None:
        if value is None or value in (zones := zoneinfo.available_timezones() - {"localtime"}):
            return value
        cities = [zone for zone in zones if zone.lower().endswith(value.lower().replace(" ", "_"))]
        hint = f"Did you mean {min(cities)}?" if cities else suggest(value, zones)
        raise ValueError(f"{value!r} is not a time zone such as America/New_York or UTC. {hint}")

    @field_validator("resample")
    @classmethod
    def _valid_interval(cls, value: str | None) -> str | None:
        if value is not None:
            parse_interval(value)
        return value

    @field_validator("hours")
    @classmethod
    def _valid_hours(cls, value: str | None) -> str | None:
        if value is not None:
            parse_hours(value)
        return value

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, value: Any) -> Any:
        for role in value if isinstance(value, dict) else ():
            if role not in ROLES:
                raise ValueError(f"{role!r} is not a role. {suggest(str(role), ROLES)}")
        return {} if value is None else value


def parse_interval(text: str) -> timedelta:
    # A capital M means months to some people and minutes to others.
    match = re.fullmatch(r"([1-9]\d{0,4}) ?(min|[smhdwHDW])", text)
    if not match:
        raise ValueError(f"{text!r} is not an interval such as 30s, 5m, 1h, 1d or 1w")
    return timedelta(**{_UNITS[match[2].lower()]: int(match[1])})


def parse_hours(text: str) -> tuple[time, time]:
    clock = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
    match = re.fullmatch(rf"{clock} ?- ?{clock}", text)
    if not match:
        raise ValueError(f"{text!r} is not a range of the day such as 09:30-16:00")
    start, end = (time(int(match[i]) % 24, int(match[i + 1])) for i in (1, 3))
    if start == end:
        raise ValueError(f"{text!r} starts where it ends; leave it unset to keep the whole day")
    return start, end
