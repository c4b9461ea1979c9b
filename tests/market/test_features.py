from datetime import datetime

import numpy as np
import polars as pl
import pytest

from tests.support.panels import (
    PRICES,
    assert_same_inputs,
    hours,
    prepared,
    random_bars,
    two_symbols,
)
from trainshed.tables.timeline import MEMORY, Timeline

DATES = ["2021-05-03", "2021-06-01"]
TARGETS = ["return", "volatility", "volume", "close"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("moment", [datetime(2021, 5, 3), datetime(2021, 6, 16, 12)])
def test_changing_the_future_changes_no_earlier_window(tmp_path, target, moment):
    bars, later = two_symbols(), pl.col("time") >= moment
    other = pl.concat(random_bars(hours(200), name, 7, 0.03) for name in ("AAA", "BBB"))
    # Other prices, other volumes and other bars: the very next one is gone.
    future = other.filter(later, pl.col("time").dt.hour() % 3 != 0)
    changed = pl.concat([bars.filter(~later), future])
    panels = [prepared(frame, tmp_path, target=target, split=DATES) for frame in (bars, changed)]

    def earlier(panel):
        rows = panel.rows("all")
        return rows[(panel.stamps(rows) < moment).to_numpy()]

    assert_same_inputs(*(panel.windows(earlier(panel)) for panel in panels))
    ones = np.ones((len(earlier(panels[0])), 5, 1))
    np.testing.assert_array_equal(*(panel.unscale(earlier(panel), ones) for panel in panels))
    np.testing.assert_array_equal(*(panel.windows(panel.rows("train")).target for panel in panels))
    assert panels[0].preprocessing == panels[1].preprocessing
    assert panels[0].fingerprint != panels[1].fingerprint


@pytest.mark.parametrize("target", TARGETS)
def test_the_units_of_prices_and_volumes_change_no_window(tmp_path, target):
    bars = two_symbols()
    factor = pl.when(pl.col("symbol") == "AAA").then(1e-3).otherwise(50)
    scaled = bars.with_columns(pl.col(*PRICES) * factor, pl.col("volume") * 1000)
    panels = [prepared(frame, tmp_path, target=target) for frame in (bars, scaled)]
    left, right = (panel.windows(panel.rows("all")) for panel in panels)
    assert_same_inputs(left, right, 1e-4)
    np.testing.assert_allclose(left.target, right.target, atol=1e-4)


@pytest.mark.parametrize("target", TARGETS[:3])
def test_inputs_and_labels_have_about_unit_variance(tmp_path, target):
    panel = prepared(two_symbols(), tmp_path, target=target)
    windows = panel.windows(panel.rows("train"))
    np.testing.assert_allclose(windows.observed.std(axis=(0, 1)), 1, atol=0.25)
    np.testing.assert_allclose(windows.target.std(axis=0), 1, atol=0.15)


def test_a_price_that_stands_still_gives_finite_windows(tmp_path):
    still = pl.int_range(pl.len()).is_between(0, 50) | pl.int_range(pl.len()).is_between(300, 900)
    bars = random_bars(hours(300)).with_columns(
        *(pl.when(still).then(100.0).otherwise(name).alias(name) for name in PRICES),
        volume=pl.when(still).then(0).otherwise("volume"),
    )
    for target in TARGETS:
        panel = prepared(bars, tmp_path, target=target)
        assert all(np.isfinite(part).all() for part in panel.windows(panel.rows("all")))


def test_features_that_the_file_cannot_give_are_left_out(tmp_path):
    bars = random_bars(hours(100))
    assert "relative_volume" in prepared(bars, tmp_path).observed_names
    assert "relative_volume" not in prepared(bars.drop("volume"), tmp_path).observed_names


def test_missing_bars_are_told_from_session_breaks(tmp_path):
    lost = [datetime(2021, 1, 20, 11), datetime(2021, 1, 20, 12), datetime(2021, 1, 22, 15)]
    panel = prepared(random_bars(hours(100)).filter(~pl.col("time").is_in(lost)), tmp_path)
    rows = panel.rows("all")
    windows = panel.windows(rows)
    missing = windows.observed[:, -1, panel.observed_names.index("missing_bars")]
    after = panel.stamps(rows[missing > missing.min()]).to_list()
    assert after == [datetime(2021, 1, 20, 13), datetime(2021, 1, 25, 9)]
    assert set(windows.elapsed[:, -1]) == {1, 3, 18, 66, 67}
    opening = windows.known[:, panel.context - 1, panel.known_names.index("after_break")] > 0
    np.testing.assert_array_equal(opening, panel.stamps(rows).dt.hour() == 9)


def test_trailing_means_match_a_plain_sum():
    values = np.random.default_rng(0).normal(size=MEMORY + 300)
    symbol = np.repeat([0, 1], [100, MEMORY + 200])
    timeline = Timeline(["a", "b"], symbol, np.arange(len(values)), None)
    label, wanted = np.arange(len(values)) % 7, (np.arange(len(values)) + 1) % 7
    means, (totals, counts) = (
        timeline.trailing(values, 128),
        timeline.recent_sums(values, label, wanted),
    )
    for row in range(len(values)):
        seen = np.arange(max(row - MEMORY + 1, 100 * symbol[row]), row + 1)
        weights, chosen = 0.5 ** ((row - seen) / 128), seen[label[seen] == wanted[row]]
        assert means[row] == pytest.approx(np.average(values[seen], weights=weights))
        assert (totals[row], counts[row]) == pytest.approx((values[chosen].sum(), len(chosen)))
