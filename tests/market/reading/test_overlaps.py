"""Files, and hours, that cover the same times."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tests.support.bar_files import load, same_bars, save, walk
from trainshed.errors import UserError

BARS = walk().with_columns(symbol=pl.lit("A"))


def test_a_day_s_bar_is_not_put_among_its_hours(tmp_path):
    hourly = walk(start=datetime(2024, 1, 9, 0, 30), step=timedelta(hours=1))
    save(tmp_path / "days.csv", BARS)
    save(tmp_path / "hours.csv", hourly.with_columns(symbol=pl.lit("B")))
    assert len(load(tmp_path).frame) == 80
    save(tmp_path / "hours.csv", hourly.with_columns(symbol=pl.lit("A")))
    with pytest.raises(UserError, match=r"A has bars of 1h in .*hours.csv and of 1d in .*days.csv"):
        load(tmp_path)


def test_the_next_download_finishes_a_bar(tmp_path):
    early = BARS[29].with_columns(close="open", high="open", low="open", volume=5.0)
    save(tmp_path / "1.csv", pl.concat([BARS.head(29), early]))
    save(tmp_path / "2.csv", BARS.tail(15))
    bars = load(tmp_path)
    assert same_bars(bars, BARS)
    assert bars.dropped == {"unfinished": 1, "duplicate": 4}


@pytest.mark.parametrize(
    ("old", "new", "warned"), [(1, 0.95, True), (0.9, None, True), (0.95, 1, False)]
)
def test_adjusted_closes_of_two_downloads_do_not_join_in_silence(tmp_path, old, new, warned):
    save(tmp_path / "1.csv", BARS.head(30).with_columns(adj_close=pl.col("close") * old))
    later = BARS.tail(15)
    save(tmp_path / "2.csv", later.with_columns(adj_close=pl.col("close") * new) if new else later)
    assert any("A at 2024-02-01" in text for text in load(tmp_path).warnings) == warned


@pytest.mark.parametrize(
    "saved",
    [
        lambda bars: bars,
        lambda bars: bars.reverse(),
        lambda bars: bars.sort("time", maintain_order=True),
        lambda bars: pl.concat([bars.head(30), bars.tail(35)]),
        lambda bars: bars[pl.int_range(2 * len(bars), eager=True) // 2],
    ],
    ids=["in order", "newest first", "sorted", "overlapping", "each row twice"],
)
def test_the_hour_that_autumn_repeats(tmp_path, saved):
    zone = "America/New_York"
    bars = walk(start=datetime(2023, 11, 5, 2, tzinfo=UTC), step=timedelta(minutes=15))
    bars = bars.with_columns(pl.col("time").dt.convert_time_zone(zone))
    path = save(
        tmp_path / "x.csv", saved(bars.with_columns(pl.col("time").dt.replace_time_zone(None)))
    )
    assert load(path, timezone=zone).frame.select(bars.columns).equals(bars)


HOURS = walk(24 * 30, step=timedelta(hours=1))


def summed(bars, every):
    totals = pl.col("high").max(), pl.col("low").min(), pl.last("close"), pl.col("volume").sum()
    return bars.group_by_dynamic("time", every=every).agg(pl.first("open"), *totals)


@pytest.mark.parametrize(
    ("fine", "every"),
    [
        (HOURS, "1d"),
        (HOURS, "6h"),
        (HOURS.filter(pl.col("time").dt.hour().is_between(9, 15)), "1d"),
    ],
    ids=["all day", "six hours", "a session"],
)
def test_longer_bars_among_shorter_ones_of_one_file_are_refused(tmp_path, fine, every):
    assert load(save(tmp_path / "A.csv", fine)).warnings == []
    with pytest.raises(UserError, match=r"sum up the ones after them.*first: A at 2024-01-0"):
        load(save(tmp_path / "A.csv", pl.concat([fine, summed(fine, every)])))


def test_a_series_that_changes_its_interval_gets_a_warning(tmp_path):
    days = walk(30, start=datetime(2023, 12, 3))
    file = save(tmp_path / "A.csv", pl.concat([days, HOURS]))
    assert any("A has bars of 1h and of 1d" in warning for warning in load(file).warnings)
    assert not any("has bars of" in warning for warning in load(file, resample="1d").warnings)
