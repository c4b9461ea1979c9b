"""The `data.*` keys that steer reading."""

import re
import zoneinfo
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from trainshed.errors import suggest
from trainshed.market.reading.bars import PRICES
from trainshed.tables.conventions import ParseOptions

ROLES = ("symbol", "contract", "date", "time", *PRICES, "adj_close", "volume")
_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def one_or_many(value: Any) -> Any:
    """For an option that takes a list of names."""
    return [value] if isinstance(value, str | int) else value


class SeriesOptions(ParseOptions):
    """How to read any series in time, be they bars or a table."""

    symbols: list[str] | None = Field(
        None, description="Keep only these symbols, futures roots (ES) or contracts (ESH4)."
    )
    timezone: str | None = Field(
        None,
        description="The zone of times that state no offset, and the zone that all times are "
        "shown in, such as America/New_York.",
    )

    @field_validator("symbols", mode="before")
    @classmethod
    def _some_symbols(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and not value:
            raise ValueError("name at least one symbol, or leave it unset to keep all")
        return one_or_many(value)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str | None) -> str | None:
        return value if value is None else _zone(value)


class ReadOptions(SeriesOptions):
    """How to read bars. Most files need none of these."""

    resample: str | None = Field(None, description="Build coarser bars: 30s, 5m, 1h, 1d or 1w.")
    hours: str | None = Field(
        None,
        description="Keep the bars stamped from the first time to just before the second: "
        "09:30-16:00, or 09:30-16:00@America/New_York for another clock than data.timezone.",
    )
    columns: dict[str, str] = Field(
        default_factory=dict,
        description=f"The column that plays a role, or none. Roles: {', '.join(ROLES)}.",
    )

    def naming(self, column: str) -> tuple[str, Sequence[str]]:
        """The key that asks for a further column, and what it takes besides columns."""
        return "data.features", ()

    @field_validator("resample", "hours")
    @classmethod
    def _can_be_parsed(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is not None:
            (parse_hours if info.field_name == "hours" else parse_interval)(value)
        return value

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {} if value is None else value
        for role in value:
            if role not in ROLES:
                raise ValueError(f"{role!r} is not a role. {suggest(str(role), ROLES)}")
        return {role: "none" if name is None else name for role, name in value.items()}


class Hours(NamedTuple):
    start: timedelta  # since midnight
    end: timedelta
    zone: str | None


def _zone(name: str) -> str:
    zones = zoneinfo.available_timezones() - {"localtime", "Factory"}
    if name in zones:
        return name
    cities = [zone for zone in zones if zone.lower().endswith(name.lower().replace(" ", "_"))]
    hint = f"Did you mean {min(cities, key=len)}?" if name and cities else suggest(name, zones)
    raise ValueError(f"{name!r} is not a time zone such as America/New_York or UTC. {hint}".strip())


def parse_interval(text: str) -> timedelta:
    # A capital M means months to some people and minutes to others.
    match = re.fullmatch(r"([1-9]\d{0,4}) ?(min|[smhdwHDW])", text)
    if not match:
        raise ValueError(f"{text!r} is not an interval such as 30s, 5m, 1h, 1d or 1w")
    return timedelta(**{_UNITS[match[2].lower()]: int(match[1])})


def parse_hours(text: str) -> Hours:
    clock = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
    match = re.fullmatch(rf"{clock} ?- ?{clock}(?:[@ ](.+))?", text)
    if not match:
        raise ValueError(f"{text!r} is not a range of the day such as 09:30-16:00")
    start, end = (timedelta(hours=int(match[i]) % 24, minutes=int(match[i + 1])) for i in (1, 3))
    if start == end:
        raise ValueError(f"{text!r} starts where it ends; leave it unset to keep the whole day")
    return Hours(start, end, match[5] and _zone(match[5]))
