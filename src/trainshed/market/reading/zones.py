"""From times as stated to the `time` column."""

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import Ledger, counted, first_of
from trainshed.tables.dates import DAY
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


def midnights(dates: pl.Series, zone: str | None) -> pl.Series:
    """The start of each date in a zone, so that a daily bar keeps its date."""
    wall = dates.cast(pl.Datetime("ns"))
    start = wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    if start.has_nulls():  # some zones start summer time at midnight
        later = wall.dt.offset_by("1h")
        start = start.fill_null(
            later.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        )
    return start


def _offsets(frame: pl.DataFrame) -> dict[str, tuple[int, int]]:
    offset = pl.col("offset")
    if not frame.select((offset != 0).any()).item():
        return {}
    ends = frame.group_by("symbol").agg(
        first=offset.get(_WALL.arg_min()), last=offset.get(_WALL.arg_max())
    )
    return {symbol: (first, last) for symbol, first, last in ends.drop_nulls().iter_rows()}


def localized(frame: pl.DataFrame, zone: str) -> pl.Series:
    """Each row's `wall` in a zone. The hour that autumn repeats goes by the order of the rows."""
    time = frame["wall"].dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    if not time.has_nulls():
        return time
    rows = time.is_null().arg_true()
    step = _WALL.to_physical().diff()
    forward = frame.select("symbol", "wall").select(step.over("symbol").sign().sum() >= 0).item()
    # Of two different rows for one time, the second is the later, even in a sorted file.
    # A time that comes once is the later if the clock has turned back before it.
    row = pl.struct(pl.all()).hash()
    turned = (step <= 0 if forward else step >= 0).fill_null(False).cum_sum() > 0
    second = (
        pl.when(row.n_unique().over("symbol", "wall") > 1)
        .then(row != row.first().over("symbol", "wall"))
        .otherwise(turned.over("symbol", _WALL.dt.date()))
    )
    which = pl.when(second == forward).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    repeated = frame[rows].select(
        _WALL.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    )
    return time.scatter(rows, repeated.to_series())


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
