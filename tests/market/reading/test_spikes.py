"""Bad prints are dropped and named, and true moves stay."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import markets
from tests.support.markets import planted
from tests.support.panels import PRICES, hours, prepared, random_bars
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars
from trainshed.market.source import BarsSource

CLEAN = planted(0, signal=0, days=400, symbols=2)


def read(frame, **options):
    return load_bars(frame, ReadOptions(**options))


def scaled(rows, names, factor, frame=CLEAN):
    """The range is widened to fit, so that nothing but the size gives the bar away."""
    factors = pl.Series(np.where(np.isin(np.arange(len(frame)), rows), factor, 1.0))
    frame = frame.with_columns(pl.col(names) * factors)
    return frame.with_columns(high=pl.max_horizontal(PRICES), low=pl.min_horizontal(PRICES))


def assert_only_dropped(frame, rows):
    bars = read(frame)
    assert_frame_equal(bars.frame, read(CLEAN).frame.filter(~pl.int_range(800).is_in(rows)))
    assert bars.dropped == {"spike": len(rows)}
    assert f"{CLEAN['symbol'][rows[0]]} at {CLEAN['time'][rows[0]].date()}" in bars.warnings[0]


@pytest.mark.parametrize("factor", [0.01, 0.1, 0.5, 0.8, 1.3, 2, 100])
@pytest.mark.parametrize("names", [["open"], ["close"], PRICES])
def test_a_spike_in_a_traded_price_is_dropped(names, factor):
    assert_only_dropped(scaled([350], names, factor), [350])


@pytest.mark.parametrize(("name", "factor"), [("high", 2), ("high", 100), ("low", 0.1)])
def test_a_spike_in_the_range_is_dropped(name, factor):
    assert_only_dropped(scaled([750], [name], factor), [750])


@pytest.mark.parametrize(
    "rows", [[100, 101, 102], [100, 102, 104, 105], [0], [0, 1], [399], [398, 399], [400], [799]]
)
@pytest.mark.parametrize("factor", [0.01, 100])
def test_bars_in_another_unit_are_dropped_even_at_an_end(rows, factor):
    assert_only_dropped(scaled(rows, PRICES, factor), rows)


@pytest.mark.parametrize(("row", "name"), [(0, "open"), (399, "close"), (399, "open")])
def test_one_price_in_another_unit_is_dropped_at_an_end(row, name):
    assert_only_dropped(scaled([row], [name], 0.01), [row])


def test_a_spike_is_found_among_closes_alone():
    assert read(scaled([50], PRICES, 3).select("symbol", "time", "close")).dropped == {"spike": 1}


@pytest.mark.parametrize("rows", [range(200), range(100, 200), range(200, 400)])
def test_a_lasting_change_of_unit_is_no_return(rows):
    bars = read(scaled(list(rows), PRICES, 100))
    returns = [each.frame["close"][:400].log().diff()[1:] for each in (bars, read(CLEAN))]
    np.testing.assert_allclose(*returns, atol=1e-12)
    assert "change of unit" in bars.warnings[0]


@pytest.mark.parametrize("start", [200, 397, 399])
@pytest.mark.parametrize("factor", [0.1, 0.5, 2])
def test_a_crash_or_a_split_that_lasts_stays(start, factor):
    bars = read(scaled(list(range(start, 400)), PRICES, factor))
    assert not bars.dropped
    assert "jumps" in bars.warnings[0]


def test_a_rebound_in_a_panic_stays():
    volatility = np.where(np.arange(700) // 30 == 10, 0.12, 0.004)
    for seed in range(20):
        frame = random_bars(hours(140), seed=seed, volatility=volatility)
        assert not read(frame.select("time", "close")).dropped


def test_a_flash_crash_is_named_and_stays(real_data):
    bars = load_bars(str(real_data / "bars/stocknet_daily"), ReadOptions())
    assert "spike" not in bars.dropped
    assert "CODI at 2015-08-24" in " ".join(bars.warnings)


def test_three_bars_in_pounds_among_pence(real_data):
    bars = load_bars(str(real_data / "cases/pence-and-pounds/bars.csv"), ReadOptions())
    assert bars.dropped == {"spike": 3}
    assert bars.frame["close"].log().diff().abs().max() < 0.1


@pytest.mark.parametrize("start", [0, 650])
def test_closes_that_copy_their_opens_are_refused_with_a_fix_that_works(tmp_path, start):
    copied = pl.when(pl.int_range(pl.len()) >= start).then("open").otherwise("close")
    frame = CLEAN.with_columns(close=copied, volume=1)
    with pytest.raises(UserError, match=r"closes copy the opens in .*S1") as refusal:
        prepared(frame, tmp_path)
    words = str(refusal.value).rstrip(".").split()[-4:]
    columns = dict(word.removeprefix("data.columns.").split("=") for word in words)
    assert prepared(frame, tmp_path, columns=columns).summary["rows"] == 800


def test_real_closes_that_copy_their_opens_are_refused(real_data, tmp_path):
    config = BarsSource.Config(path=str(real_data / "cases/close-copies-open/fx.csv"))
    with pytest.raises(UserError, match="closes copy the opens"):
        BarsSource(config).prepare(tmp_path)


@pytest.mark.parametrize(
    ("resample", "cut", "last"),
    [
        ("1d", 0, datetime(2021, 2, 26)),
        ("1d", 1, datetime(2021, 2, 25)),
        ("1d", 5, datetime(2021, 2, 25)),
        ("1d", 7, datetime(2021, 2, 25)),
        ("1w", 0, datetime(2021, 2, 22)),
        ("1w", 7, datetime(2021, 2, 15)),
        ("4h", 1, datetime(2021, 2, 26, 8)),
        ("4h", 4, datetime(2021, 2, 26, 8)),  # the morning's bar always has three hours
    ],
)
def test_an_unfinished_interval_is_left_out(resample, cut, last):
    frame = random_bars(hours(56))
    bars = read(frame.head(len(frame) - cut), resample=resample)
    assert bars.finished().frame["time"].max() == last
    assert bool(bars.finished().warnings) == (bars.frame["time"].max() != last)


def test_a_friday_that_always_closes_early_is_finished():
    time = pl.col("time")
    frame = random_bars(hours(56)).filter((time.dt.weekday() < 5) | (time.dt.hour() < 13))
    assert not read(frame, resample="1d").unfinished


def test_a_day_is_finished_although_the_clocks_have_changed():
    frame = random_bars(hours(72).dt.replace_time_zone("America/New_York"))
    assert not read(frame, resample="1d", timezone="UTC").unfinished


def test_the_volume_of_an_unfinished_day_is_no_label(tmp_path):
    panel = prepared(random_bars(hours(140)).head(-5), tmp_path, resample="1d", target="volume")
    assert panel.rows("all")[-1] + panel.horizon == len(panel.time) - 2


def test_news_that_goes_either_way_is_not_thinned_into_a_trend():
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 0.005, 3000)
    moves[25::50], moves[26::50] = 0.14 * rng.choice([-1, 1], (2, 60))
    closes = 100 * np.exp(moves.cumsum())
    frame = markets.bars(np.r_[100, closes[:-1]], closes)
    for each in (frame, frame.select("time", "close")):
        assert not read(each).dropped


def test_a_few_bars_in_another_currency_are_dropped():
    assert_only_dropped(scaled([100, 101, 102], PRICES, 1.3), [100, 101, 102])


def test_a_spike_is_found_in_a_wild_market():
    frame = random_bars(hours(140), volatility=0.04)
    assert read(scaled([300], ["open"], 0.6, frame)).dropped == {"spike": 1}


def test_scattered_copies_are_refused_but_not_the_ties_of_a_coarse_tick(tmp_path):
    some = pl.Series(np.random.default_rng(0).random(len(CLEAN)) < 0.5)
    with pytest.raises(UserError, match="closes copy the opens"):
        prepared(CLEAN.with_columns(close=pl.when(some).then("open").otherwise("close")), tmp_path)
    coarse = random_bars(hours(400)).with_columns(pl.col(PRICES).round())
    assert (coarse["open"] == coarse["close"]).mean() > 0.5
    assert not read(coarse).warnings
