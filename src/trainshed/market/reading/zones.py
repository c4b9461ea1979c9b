"""From times as stated to the `time` column."""

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import Ledger, counted, first_of
from trainshed.tables.time_columns import localized, midnights
from trainshed.tables.timeline import DAY
from trainshed.tables.times import to_utc

_WALL = pl.col("wall")


def settle_times(frame: pl.DataFrame, zone: str | None, ledger: Ledger) -> pl.DataFrame:
    """Replace `wall` and `offset` with `time`."""
    stated = frame["offset"].count()
    if not stated and zone is None:
        time = frame["wall"]
    elif frame.select((_WALL.to_physical() % DAY == 0).all()).item():
        time = midnights(frame["wall"], zone or "UTC")
        ledger.offsets = {} if zone else _offsets(frame)
    elif stated == len(frame):
        time = to_utc(frame).dt.convert_time_zone(zone or "UTC")
    elif zone is None:
        bare = first_of(frame.rename({"wall": "time"}), frame["offset"].is_null())
        raise UserError(
            f"Some times state their offset from UTC and some do not ({bare}). Say which zone "
            "those are in, such as data.timezone=UTC or data.timezone=America/New_York."
        )
    else:
        time = to_utc(frame).dt.convert_time_zone(zone).fill_null(localized(frame, zone))
    return _without_skipped_hours(frame.with_columns(time=time), ledger).drop("wall", "offset")


def _offsets(frame: pl.DataFrame) -> dict[str, tuple[int, int]]:
    offset = pl.col("offset")
    if not frame.select((offset != 0).any()).item():
        return {}
    ends = frame.group_by("symbol").agg(
        first=offset.get(_WALL.arg_min()), last=offset.get(_WALL.arg_max())
    )
    return {symbol: (first, last) for symbol, first, last in ends.drop_nulls().iter_rows()}


def _without_skipped_hours(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    if not frame["time"].has_nulls():
        return frame
    skipped = frame["time"].is_null()
    first = first_of(frame.with_columns(time=_WALL), skipped)
    ledger.warn(
        f"Dropped {counted(skipped.sum(), 'bar')} in the hour that the clocks of data.timezone "
        f"skip (first: {first}). The file's times are probably in another zone."
    )
    return ledger.drop(frame, skipped, "impossible_time")
