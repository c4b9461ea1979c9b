"""Time zones, trading hours and coarser bars."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tests.support.bar_files import as_csv, load, save, walk
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars

NEW_YORK = "America/New_York"
TIME = pl.col("time")


def read(frame, extra=(), **options):
    return load_bars(frame, ReadOptions(**options), extra)


def every(minutes, rows, start=datetime(2024, 3, 8, tzinfo=UTC)):
    return walk(rows, start=start, step=timedelta(minutes=minutes))


def test_times_stay_as_stated_unless_a_zone_is_given():
    naive = every(60, 5, datetime(2024, 1, 2, 9))
    assert read(naive).frame["time"][0] == datetime(2024, 1, 2, 9)
    assert read(naive, timezone=NEW_YORK).frame["time"][0] == datetime(2024, 1, 2, 14, tzinfo=UTC)
    named = naive.rename({"time": "Gmt time"})
    assert read(named, timezone=NEW_YORK).frame["time"][0] == datetime(2024, 1, 2, 9, tzinfo=UTC)


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_hour_that_autumn_repeats_is_told_apart_by_order(newest_first):
    true = every(15, 24, datetime(2024, 11, 3, 3, tzinfo=UTC))
    local = true.with_columns(TIME.dt.convert_time_zone(NEW_YORK).dt.replace_time_zone(None))
    local = local.reverse() if newest_first else local
    frame = read(local, timezone=NEW_YORK).frame
    assert frame.select(TIME.dt.convert_time_zone("UTC"), "close").equals(true["time", "close"])
    assert "data.timezone" in read(local).warnings[0]


def test_bars_in_the_hour_that_spring_skips_are_reported():
    bars = read(every(60, 6, datetime(2024, 3, 10)), timezone=NEW_YORK)
    assert bars.dropped == {"impossible_time": 1}


@pytest.mark.parametrize("zone", [None, NEW_YORK, "America/Santiago"])
def test_daily_bars_keep_their_date(zone):
    days = walk(start=datetime(2024, 9, 1))
    east = days.with_columns(TIME.dt.strftime("%Y-%m-%d 00:00:00+08:00"))
    assert read(east, timezone=zone).frame["time"].dt.date().equals(days["time"].dt.date())


def test_times_with_and_without_offsets_need_a_zone(tmp_path):
    bars = every(60, 10, datetime(2024, 1, 2))
    save(tmp_path / "a.csv", bars)
    save(tmp_path / "b.csv", as_csv(bars).replace(":00,", ":00Z,"))
    with pytest.raises(UserError, match=r"data\.timezone=UTC"):
        load(tmp_path)
    assert load(tmp_path, timezone="UTC").frame["time"].n_unique() == 10


def test_hours_follow_the_exchange_clock():
    bars = read(every(30, 48 * 4), hours=f"09:30-16:00@{NEW_YORK}")
    days = bars.frame.group_by(TIME.dt.day().alias("day"), maintain_order=True)
    starts = days.agg(TIME.first().dt.strftime("%H:%M"), pl.len())
    assert starts.rows() == [
        (8, "14:30", 13),
        (9, "14:30", 13),
        (10, "13:30", 13),
        (11, "13:30", 13),
    ]
    assert bars.dropped == {"outside_hours": 48 * 4 - 13 * 4}


def test_hours_may_span_midnight_and_warn_when_taken_as_utc():
    bars = read(every(60, 48), hours="22:00-02:00")
    assert set(bars.frame["time"].dt.hour()) == {22, 23, 0, 1}
    assert "taken as UTC" in bars.warnings[0]


def test_resampling_equals_pandas_and_makes_no_bar_from_nothing():
    fine = (
        every(1, 60).with_columns(mood=pl.int_range(60)).filter(~TIME.dt.minute().is_between(9, 21))
    )
    rules = {
        "open": "first",
        "high": "max",
        "low": "min",
        "close": "last",
        "volume": "sum",
        "mood": "last",
    }
    plain = fine.to_pandas().set_index("time").resample("5min").agg(rules).dropna().reset_index()
    coarse = read(fine, extra=["mood"], resample="5m").frame
    assert coarse.select("time", *rules).rows() == pl.from_pandas(plain).rows()


def test_coarser_bars_count_from_the_opening():
    frame = read(every(30, 48), resample="1h", hours="09:30-16:00", timezone=NEW_YORK).frame
    assert frame["time"].dt.strftime("%H:%M").to_list() == [f"{h:02}:30" for h in range(9, 16)]


def test_a_future_s_day_starts_the_evening_before():
    hours = every(60, 48, datetime(2024, 1, 8, 23, tzinfo=UTC)).with_columns(symbol=pl.lit("ESH4"))
    days = read(hours, resample="1d").frame
    assert days["time"].dt.day().to_list() == [9, 10]
    assert days["close"].to_list() == [hours["close"][23], hours["close"][47]]


def test_weeks_start_on_monday_and_missing_volume_stays_missing():
    weeks = read(walk().drop("volume"), resample="1w").frame
    assert set(weeks["time"].dt.weekday()) == {1}
    assert weeks["volume"].count() == 0


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (every(5, 30), {"resample": "1m"}, "bars of 5m"),
        (every(5, 30), {"resample": "7m"}, "bars of 5m"),
        (every(5, 30), {"hours": "09:30-16:00"}, "No bar is stamped"),
        (walk(), {"hours": "09:30-16:00"}, "shorter than a day"),
        (every(5, 9, datetime(2024, 1, 2)), {"hours": "00:00-16:00@UTC"}, "data.timezone"),
    ],
)
def test_what_cannot_be_built_is_refused(frame, options, message):
    with pytest.raises(UserError, match=message):
        read(frame, **options)
