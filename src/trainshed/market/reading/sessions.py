"""Trading sessions, trading hours and coarser bars."""

from datetime import timedelta

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import COLUMNS, SAME_SYMBOL, Ledger
from trainshed.market.reading.options import Hours, ReadOptions, parse_hours, parse_interval
from trainshed.market.reading.unfinished import PARTS, REACH, unfinished
from trainshed.tables.time_columns import midnights
from trainshed.tables.timeline import DAY, SECOND

_TIME = pl.col("time")
_HOUR = 3600 * SECOND
# CME's day starts at 17:00 in Chicago, when the other large futures exchanges are closed too.
_FUTURES_ZONE, _FUTURES_START = "America/Chicago", 17 * _HOUR


def intervals(frame: pl.DataFrame) -> dict[str, int]:
    """Each symbol's most common step, in nanoseconds. A symbol with one bar has none."""
    step = pl.when(SAME_SYMBOL).then(_TIME.to_physical().diff())
    steps = frame.lazy().select("symbol", step=step).drop_nulls().group_by("symbol", "step").len()
    common = steps.sort("len", "step", descending=[True, False]).unique("symbol", keep="first")
    return dict(common.select("symbol", "step").collect().iter_rows())


def describe_interval(nanoseconds: int) -> str:
    days = nanoseconds / DAY
    if 28 <= days <= 31.1:
        return "1 month"
    units = {"w": 7 * DAY, "d": DAY, "h": _HOUR, "m": 60 * SECOND}
    unit = next((unit for unit, size in units.items() if nanoseconds % size == 0), "s")
    return f"{nanoseconds / units.get(unit, SECOND):g}{unit}"


def _zone(frame: pl.DataFrame) -> str | None:
    return getattr(frame["time"].dtype, "time_zone", None)


def _wall(frame: pl.DataFrame, zone: str | None = None) -> pl.Expr:
    time = _TIME.dt.convert_time_zone(zone) if zone and _zone(frame) else _TIME
    return time.dt.replace_time_zone(None).to_physical()


def _date(wall: pl.Expr, start: int) -> pl.Expr:
    """A session that starts in the evening belongs to the next date."""
    return ((wall - start) // DAY + int(start > 12 * _HOUR)).cast(pl.Date)


def is_daily(frame: pl.DataFrame) -> bool:
    """Whether the bars are stamped with dates alone."""
    at_midnight = _wall(frame) % DAY == 0
    return all(part.select(at_midnight.mean()).item() > 0.99 for part in (frame.head(999), frame))


def futures_sessions(frame: pl.DataFrame) -> pl.Expr:
    if is_daily(frame):  # a Sunday's bar is the first hours of Monday's session
        day = _date(_wall(frame), 0)
        return pl.when(day.dt.weekday() == 7).then(day.dt.offset_by("1d")).otherwise(day)
    if _zone(frame):
        return _date(_wall(frame, _FUTURES_ZONE), _FUTURES_START)
    hours = set(frame.select((_wall(frame) % DAY // _HOUR).unique()).to_series())
    # In an unknown zone, a market that trades through midnight starts after its daily break.
    resumes = [hour for hour in range(1, 24) if hour in hours and hour - 1 not in hours]
    return _date(_wall(frame), resumes[-1] * _HOUR if resumes and {0, 23} <= hours else 0)


def _nanoseconds(span: timedelta) -> int:
    return int(span.total_seconds()) * SECOND


def within_hours(frame: pl.DataFrame, options: ReadOptions, ledger: Ledger) -> pl.DataFrame:
    if options.hours is None:
        return frame
    hours = parse_hours(options.hours)
    if is_daily(frame):
        raise UserError(
            f"data.hours={options.hours} needs bars shorter than a day; these are dates."
        )
    if hours.zone and not _zone(frame):
        raise UserError(
            f"data.hours={options.hours} names a zone, but the file's times state none. Add the "
            "zone that they are in, such as data.timezone=UTC."
        )
    if _zone(frame) and not (hours.zone or options.timezone):
        ledger.warn(
            f"data.hours={options.hours} was taken as UTC. For an exchange's own clock, add "
            "data.timezone=America/New_York or the like."
        )
    start, end = _nanoseconds(hours.start), _nanoseconds(hours.end)
    outside = frame.select((_wall(frame, hours.zone) - start) % DAY >= (end - start) % DAY)
    if outside.to_series().all():
        raise UserError(f"No bar is stamped within data.hours={options.hours}.")
    return ledger.drop(frame, outside.to_series(), "outside_hours")


def resampled(frame: pl.DataFrame, options: ReadOptions, ledger: Ledger) -> pl.DataFrame:
    """A new bar is stamped with its start. A span without bars gives no bar."""
    if options.resample is None:
        return frame
    width = _nanoseconds(parse_interval(options.resample))
    _check_width(frame, width, options.resample)
    hours = parse_hours(options.hours) if options.hours else Hours(timedelta(), timedelta(), None)
    starts = _intraday_starts if width < DAY else _daily_starts
    extras = [name for name in frame.columns if name not in COLUMNS]
    start = starts(frame, width, hours)
    frame = frame.with_columns((_TIME - start).alias(REACH), time=start)
    volume = pl.col("volume")
    bars = (
        frame.lazy()
        .group_by("symbol", "time")
        .agg(
            pl.col("open").first(),
            pl.col("high").max(),
            pl.col("low").min(),
            pl.col("close", "contract", "raw_close").last(),
            pl.when(volume.count() > 0).then(volume.sum()).alias("volume"),
            *(pl.col(name).drop_nulls().last() for name in extras),
            pl.col(REACH).last(),
            pl.len().alias(PARTS),
        )
    )
    frame = bars.sort("symbol", "time").collect(engine="in-memory")
    ledger.unfinished = unfinished(frame)
    return frame.drop(REACH, PARTS)


def _check_width(frame: pl.DataFrame, width: int, text: str) -> None:
    if width > DAY and width % DAY:
        raise UserError(f"data.resample={text} must be under a day, or a whole number of days.")
    # The thinnest symbol may skip most of its bars, so the finest step stands for all.
    step = min(intervals(frame).values(), default=width)
    if width < step - _HOUR * (step > 22 * _HOUR) or (width < DAY and width % step):
        raise UserError(
            f"data.resample={text} cannot be built from bars of {describe_interval(step)}. "
            "Choose a multiple of that."
        )


def _intraday_starts(frame: pl.DataFrame, width: int, hours: Hours) -> pl.Series:
    """Bars count from midnight, or from the start of `data.hours`."""
    into = (_wall(frame, hours.zone) - _nanoseconds(hours.start)) % DAY % width
    start = (_TIME.to_physical() - into).cum_max().over("symbol")  # a clock change cannot reorder
    return frame.select(start.cast(frame["time"].dtype)).to_series()


def _daily_starts(frame: pl.DataFrame, width: int, hours: Hours) -> pl.Series:
    overnight = hours.start > hours.end > timedelta()
    day = _date(_wall(frame, hours.zone), _nanoseconds(hours.start) if overnight else 0)
    if frame["contract"].count() and hours.start == hours.end:
        day = pl.when(pl.col("contract").is_null()).then(day).otherwise(futures_sessions(frame))
    every = f"{width // DAY // 7}w" if width % (7 * DAY) == 0 else f"{width // DAY}d"
    return midnights(frame.select(day.dt.truncate(every)).to_series(), _zone(frame))
