import numpy as np
import polars as pl
import pytest

from tests.support.panels import hours, prepared, random_bars, two_symbols
from trainshed.errors import UserError


def test_the_default_target_is_the_log_return_from_the_origin(tmp_path):
    bars = two_symbols()
    panel, close = prepared(bars, tmp_path), bars["close"].to_numpy()
    rows = panel.rows("all")
    expected = np.log(close[rows[:, None] + np.arange(1, 6)] / close[rows, None])
    np.testing.assert_allclose(panel.actual(rows), expected, atol=1e-12)
    np.testing.assert_allclose(panel.values[rows + 1], expected[:, 0], atol=1e-12)
    np.testing.assert_array_equal(panel.close, close)


def test_volatility_is_the_gap_with_the_range(tmp_path):
    bars = random_bars(hours(100))
    panel = prepared(bars, tmp_path, target="volatility")
    before, bar = bars.row(99, named=True), bars.row(100, named=True)
    gap, span = np.log(bar["open"] / before["close"]), np.log(bar["high"] / bar["low"])
    assert panel.actual(np.array([98]))[0, 1] == pytest.approx(np.hypot(gap, span / 1.66511))


@pytest.mark.parametrize("target", ["return", "volatility", "volume", "close", "spread"])
def test_unscaling_the_labels_gives_the_actual_values(tmp_path, target):
    bars = two_symbols().with_columns(spread=pl.col("close") - pl.col("open"))
    panel = prepared(bars, tmp_path, target=target)
    rows = panel.rows("all")
    labels = panel.windows(rows).target
    quantiles = panel.unscale(rows, np.stack([labels - 1, labels, labels + 1], axis=-1))
    np.testing.assert_allclose(quantiles[..., 1], panel.actual(rows), rtol=1e-4, atol=1e-6)
    assert (np.diff(quantiles) > 0).all()
    assert panel.target == panel.observed_names[0] == target


def test_a_drifting_target_keeps_its_scale(tmp_path):
    bars = random_bars(hours(300)).with_columns(stock=pl.col("close") + pl.int_range(pl.len()))
    panel = prepared(bars, tmp_path, target="stock")
    train, test = (panel.windows(panel.rows(split)) for split in ("train", "test"))
    assert test.target.mean() == pytest.approx(train.target.mean(), rel=0.1)
    assert 1 < test.target.mean() < 2
    assert abs(test.observed[..., 0].mean()) < 1e-5


def test_a_missing_value_is_never_a_label(tmp_path):
    bars = random_bars(hours(100))
    panel = prepared(
        bars.with_columns(bars["volume"].scatter(200, None)), tmp_path, target="volume"
    )
    assert set(range(190, 205)) - set(panel.rows("all")) == set(range(195, 201))
    assert np.isnan(panel.actual(np.array([198]))[0]).tolist() == [False, True, False, False, False]
    assert any("missing in 1 rows" in warning for warning in panel.warnings)


def test_a_target_without_values_is_refused(tmp_path):
    with pytest.raises(UserError, match="volume is constant or missing"):
        prepared(two_symbols().drop("volume"), tmp_path, target="volume")
