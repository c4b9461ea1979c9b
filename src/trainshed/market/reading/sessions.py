"""The clock of bars: their zone, sessions, trading hours and coarser bars."""

from datetime import timedelta

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import COLUMNS, STEP, ReadNotes, first_of
from trainshed.market.reading.options import Hours, ReadOptions, parse_hours, parse_interval
from trainshed.tables.time_columns import localized, midnights
from trainshed.tables.timeline import DAY, HOUR, MINUTE, SECOND, zone_of
from trainshed.tables.times import to_utc

_TIME = pl.col("time")
# CME's day starts at 17:00 in Chicago, when the other large futures exchanges are closed too.
_FUTURES_ZONE, _FUTURES_START = "America/Chicago", 17 * HOUR
EASTERN_ZONES = [f"Europe/{city}" for city in ("Berlin", "Athens", "Moscow")]
EASTERN_ZONES += [f"Asia/{city}" for city in ("Jerusalem", "Dubai", "Karachi", "Kolkata", "Dhaka")]
EASTERN_ZONES += ["Asia/Bangkok", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney"]
EASTERN_ZONES += ["Pacific/Auckland", "Africa/Johannesburg", "Africa/Lagos", "Europe/London"]

_ALIKE = 8  # the latest earlier bars that are compared
_KINDS = (("weekday", "clock"), ("clock",), ())  # from the most alike to any
_REACH, _PARTS = "\0reach", "\0parts"  # how long after its start a bar's last part is, and how many
_WALL = pl.col("wall")


def intervals(frame: pl.DataFrame) -> dict[str, int]:
    """Each symbol's most common step, in nanoseconds. A symbol with one bar has none."""
    steps = frame.lazy().select("symbol", step=STEP).drop_nulls().group_by("symbol", "step").len()
    common = steps.sort("len", "step", descending=[True, False]).unique("symbol", keep="first")
    return dict(common.select("symbol", "step").collect().iter_rows())


def describe_interval(nanoseconds: int) -> str:
    days = nanoseconds / DAY
    if 28 <= days <= 31.1:
        return "1 month"
    units = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE}
    unit = next((unit for unit, size in units.items() if nanoseconds % size == 0), "s")
    return f"{nanoseconds / units.get(unit, SECOND):g}{unit}"


def _wall(frame: pl.DataFrame, zone: str | None = None) -> pl.Expr:
    time = _TIME.dt.convert_time_zone(zone) if zone and zone_of(frame["time"]) else _TIME
    return time.dt.replace_time_zone(None).to_physical()


def _date(wall: pl.Expr, start: int) -> pl.Expr:
    """A session that starts in the evening belongs to the next date."""
    days = (wall - start) // DAY
    return (days + 1 if start > 12 * HOUR else days).cast(pl.Date)


def is_daily(frame: pl.DataFrame) -> bool:
    """Whether the bars are stamped with dates alone."""
    at_midnight = _wall(frame) % DAY == 0
    return all(part.select(at_midnight.mean()).item() > 0.99 for part in (frame.head(999), frame))


def futures_sessions(frame: pl.DataFrame) -> pl.Expr:
    if is_daily(frame):  # a Sunday's bar is the first hours of Monday's session
        day = _date(_wall(frame), 0)
        return pl.when(day.dt.weekday() == 7).then(day.dt.offset_by("1d")).otherwise(day)
    if zone_of(frame["time"]):
        return _date(_wall(frame, _FUTURES_ZONE), _FUTURES_START)
    hours = set(frame.select((_wall(frame) % DAY // HOUR).unique()).to_series())
    # In an unknown zone, a market that trades through midnight starts after its daily break.
    resumes = [hour for hour in range(1, 24) if hour in hours and hour - 1 not in hours]
    return _date(_wall(frame), resumes[-1] * HOUR if resumes and {0, 23} <= hours else 0)


def _nanoseconds(span: timedelta) -> int:
    return int(span.total_seconds()) * SECOND


def keep_hours(frame: pl.DataFrame, options: ReadOptions, notes: ReadNotes) -> pl.DataFrame:
    if options.hours is None:
        return frame
    hours = parse_hours(options.hours)
    if is_daily(frame):
        raise UserError(
            f"data.hours={options.hours} needs bars shorter than a day; these are dates."
        )
    if hours.zone and not zone_of(frame["time"]):
        raise UserError(
            f"data.hours={options.hours} names a zone, but the file's times state none. Add the "
            "zone that they are in, such as data.timezone=UTC."
        )
    if zone_of(frame["time"]) and not (hours.zone or options.timezone):
        notes.warn(
            f"data.hours={options.hours} was taken as UTC. For an exchange's own clock, add "
            "data.timezone=America/New_York or the like."
        )
    start, end = _nanoseconds(hours.start), _nanoseconds(hours.end)
    outside = frame.select((_wall(frame, hours.zone) - start) % DAY >= (end - start) % DAY)
    if outside.to_series().all():
        raise UserError(f"No bar is stamped within data.hours={options.hours}.")
    return notes.drop(frame, outside.to_series(), "outside_hours")


def resample(frame: pl.DataFrame, options: ReadOptions, notes: ReadNotes) -> pl.DataFrame:
    """A new bar is stamped with its start. A span without bars gives no bar."""
    if options.resample is None:
        return frame
    width = _nanoseconds(parse_interval(options.resample))
    _check_width(frame, width, options.resample)
    hours = parse_hours(options.hours) if options.hours else Hours(timedelta(), timedelta(), None)
    starts = _intraday_starts if width < DAY else _daily_starts
    extras = [name for name in frame.columns if name not in COLUMNS]
    start = starts(frame, width, hours)
    frame = frame.with_columns((_TIME - start).alias(_REACH), time=start)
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
            pl.col(_REACH).last(),
            pl.len().alias(_PARTS),
        )
    )
    frame = bars.sort("symbol", "time").collect(engine="in-memory")
    notes.unfinished = _unfinished_symbols(frame)
    return frame.drop(_REACH, _PARTS)


def _check_width(frame: pl.DataFrame, width: int, text: str) -> None:
    if width > DAY and width % DAY:
        raise UserError(f"data.resample={text} must be under a day, or a whole number of days.")
    # The thinnest symbol may skip most of its bars, so the finest step stands for all.
    step = min(intervals(frame).values(), default=width)
    shortest = step - HOUR if step > 22 * HOUR else step  # the clocks take an hour from one day
    if width < shortest or (width < DAY and width % step):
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
    return midnights(frame.select(day.dt.truncate(every)).to_series(), zone_of(frame["time"]))


def _unfinished_symbols(bars: pl.DataFrame) -> list[str]:
    """The symbols whose last bar is the data's newest, and both ends sooner and has fewer parts.

    Either alone would mislead: the clocks change, and thin markets skip minutes.
    """
    time = pl.col("time")
    marked = bars.lazy().select(
        "symbol", "time", _REACH, _PARTS, weekday=time.dt.weekday(), clock=time.dt.time()
    )
    is_newest = time == time.max()
    verdicts = pl.concat(
        _ends_short(marked.filter(is_newest), marked.filter(~is_newest), kind) for kind in _KINDS
    )
    first = verdicts.unique("symbol", keep="first", maintain_order=True).filter("short")
    return first.collect()["symbol"].cast(pl.String).sort().to_list()


def _ends_short(newest: pl.LazyFrame, earlier: pl.LazyFrame, kind: tuple[str, ...]) -> pl.LazyFrame:
    """Whether each symbol's newest bar ends sooner and has fewer parts than the lower quartile of
    similar bars. A quartile ignores one early close.
    """
    keys = ["symbol", *kind]
    usual = earlier.group_by(keys).agg(pl.col(_REACH, _PARTS).tail(_ALIKE).quantile(0.25, "higher"))
    short = pl.all_horizontal(pl.col(name) < pl.col(f"{name}_right") for name in (_REACH, _PARTS))
    return newest.join(usual, keys).select("symbol", short=short)


def apply_zone(frame: pl.DataFrame, zone: str | None, notes: ReadNotes) -> pl.DataFrame:
    """Replace `wall` and `offset` with `time`."""
    stated = frame["offset"].count()
    if not stated and zone is None:
        time = frame["wall"]
    elif frame.select((_WALL.to_physical() % DAY == 0).all()).item():
        time = midnights(frame["wall"], zone or "UTC")
        notes.offsets = {} if zone else _offsets(frame)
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
    notes.warn_of(
        frame.rename({"wall": "time"}),
        time.is_null(),
        "Dropped {bars} in the hour that the clocks of data.timezone skip (first: {first}). "
        "The file's times are probably in another zone.",
    )
    frame = frame.with_columns(time=time).drop("wall", "offset")
    return notes.drop(frame, time.is_null(), "impossible_time")


def warn_of_local_midnights(frame: pl.DataFrame, notes: ReadNotes) -> None:
    """East of Greenwich, a date's midnight falls on the day before in UTC."""
    clocks = frame["time"].head(999).dt.time()
    if not zone_of(frame["time"]) or clocks.n_unique() > 3 or not (clocks.dt.hour() > 10).any():
        return
    times = frame["time"].unique()
    for zone in EASTERN_ZONES:
        local = times.dt.convert_time_zone(zone)
        # Without Mondays, they are rather closing times of Monday to Friday further west.
        if (local.dt.time().cast(pl.Int64) == 0).all() and (local.dt.weekday() == 1).any():
            notes.warn(
                f"These daily bars are stamped at midnight in {zone}, so in UTC each falls a day "
                f"early. For their dates, add data.timezone={zone} or the exchange's own zone."
            )
            return


def _offsets(frame: pl.DataFrame) -> dict[str, tuple[int, int]]:
    offset = pl.col("offset")
    if not frame.select((offset != 0).any()).item():
        return {}
    ends = frame.group_by("symbol").agg(
        first=offset.get(_WALL.arg_min()), last=offset.get(_WALL.arg_max())
    )
    return {symbol: (first, last) for symbol, first, last in ends.drop_nulls().iter_rows()}
