"""Relative and forward returns, any quantiles, the embargo and the rolling training window."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_pinball_loss

import trainshed
from examples.research.generate import generate
from tests.support.panels import PRICES, assert_same_inputs, prepared
from tests.support.trained import assert_reproduces, finished
from tests.support.training import result
from trainshed.config.compose import Composer
from trainshed.config.identity import identity
from trainshed.errors import UserError
from trainshed.market.backtest.tape import decision_rows
from trainshed.market.source import BarsSource
from trainshed.runs.directory import RunDir
from trainshed.tables.timeline import DAY
from trainshed.workloads.forecasting.baselines import suite
from trainshed.workloads.forecasting.forecasts import Forecasts, overlap
from trainshed.workloads.forecasting.table import TableSource

BARS = generate(symbols=4, days=400)["bars"].sort("symbol", "date")
FORWARD = {"target": "forward_5", "target_lag": 5, "context": 4}
SOURCES = pytest.mark.parametrize("source", [BarsSource, TableSource])


def test_a_relative_return_is_less_the_mean_of_all_symbols(tmp_path):
    bars = BARS.filter((pl.col("symbol") != "S003") | (pl.col("date") > BARS["date"][50]))
    panel = prepared(bars, tmp_path, target="relative_return", horizon=3)
    returns = np.log(bars.to_pandas().pivot(index="date", columns="symbol", values="close")).diff()
    wanted = returns.sub(returns.mean(axis=1), axis=0).rolling(3).sum().shift(-3)
    rows = panel.rows("test")
    at = wanted.index.get_indexer(panel.stamps(rows).to_numpy()), panel.symbol[rows]
    np.testing.assert_allclose(panel.actual(rows)[:, -1], wanted.to_numpy()[at], atol=1e-12)
    assert panel.prices


def test_after_a_halt_the_market_is_that_of_the_whole_halt(tmp_path):
    index = BARS.filter(symbol="S000")
    alike = pl.concat(index.with_columns(symbol=pl.lit(f"S{n}")) for n in range(30))
    halted = (pl.col("symbol") == "S0") & pl.col("date").is_between(*index["date"][[100, 120]])
    panel = prepared(alike.filter(~halted), tmp_path, target="relative_return")
    halt = np.log(index["close"][120] / index["close"][99])  # of which it is 1/30 of the market
    assert panel.values[100] == pytest.approx(-halt / 30)


def test_one_symbol_has_no_market(tmp_path):
    with pytest.raises(UserError, match="Give several symbols"):
        prepared(BARS.filter(symbol="S000"), tmp_path, target="relative_return")


@SOURCES
def test_an_origins_label_is_its_own_forward_return_and_ends_within_its_split(tmp_path, source):
    panel = prepared(BARS, tmp_path, source, **FORWARD)
    for split, end in zip(("train", "val", "test"), panel.boundaries, strict=True):
        rows = panel.rows(split)
        np.testing.assert_array_equal(panel.actual(rows), BARS[["forward_5"]][rows])
        assert panel.time[rows + 5].max() == panel.time[panel.time < end].max()
    assert overlap(Forecasts.of(panel, rows, None, {})) == 5


@pytest.mark.parametrize(
    ("source", "settings"),
    [(BarsSource, FORWARD), (TableSource, FORWARD), (BarsSource, {"target": "relative_return"})],
)
def test_nothing_that_is_known_later_changes_a_window_or_a_baseline(tmp_path, source, settings):
    cut = BARS["date"][360]
    wild = pl.when(pl.col("date") > cut).then(1 + pl.int_range(pl.len()) % 7 / 50).otherwise(1)
    forward = (pl.col("close").shift(-5) / pl.col("close")).log().over("symbol").round(6)
    moved = BARS.with_columns(pl.col(PRICES) * wild).with_columns(forward_5=forward)
    settings = settings | {"quantiles": [0.5], "horizon": 1}
    before, after = (prepared(each, tmp_path, source, **settings) for each in (BARS, moved))
    rows = np.arange(350, 361)
    assert_same_inputs(before.windows(rows), after.windows(rows))
    assert (before.actual(rows)[-1] != after.actual(rows)[-1]).all()
    old, new = suite.fitted(before), suite.fitted(after)
    for name in old:
        np.testing.assert_array_equal(old[name](rows), new[name](rows), name)


@SOURCES
@pytest.mark.parametrize("lag", [None, 1, 4])
def test_a_lag_that_is_missing_or_too_short_is_refused(tmp_path, source, lag):
    with pytest.raises(UserError, match=r"data\.target_lag=[N5]"):
        prepared(BARS, tmp_path, source, target="forward_5", target_lag=lag)


def test_a_missing_label_is_not_scored_but_its_bar_is_traded(tmp_path):
    gap = BARS.with_columns(BARS["forward_5"].clone().scatter(370, None))
    whole, panel = (prepared(each, tmp_path, **FORWARD) for each in (BARS, gap))
    assert set(whole.rows("test")) - set(panel.rows("test")) == {370}
    np.testing.assert_array_equal(decision_rows(panel, "test"), decision_rows(whole, "test"))
    assert panel.rows("live")[-1] == len(BARS) - 1


def test_a_forward_return_in_percent_becomes_a_fraction(tmp_path):
    percent = BARS.with_columns(pl.col("forward_5") * 100)
    plain, panel = (prepared(each, tmp_path, **FORWARD) for each in (BARS, percent))
    np.testing.assert_allclose(panel.values, plain.values)
    assert "divided by 100" in panel.warnings[0]


def test_a_lagged_size_is_a_level_and_is_not_traded(tmp_path):
    sizes = BARS.with_columns(pl.col("forward_5").abs())
    panel = prepared(sizes, tmp_path, **FORWARD)
    rows = panel.rows("test")
    np.testing.assert_array_equal(panel.actual(rows), sizes[["forward_5"]][rows])
    assert not panel.prices


@pytest.mark.parametrize("embargo", [10, "2w"])
def test_an_embargo_comes_off_training_and_validation(tmp_path, embargo):
    plain, panel = (prepared(BARS, tmp_path, embargo=each) for each in (None, embargo))
    np.testing.assert_array_equal(panel.rows("test"), plain.rows("test"))
    for split in ("train", "val"):
        assert panel.rows(split)[0] == plain.rows(split)[0]
        assert panel.rows(split)[-1] == plain.rows(split)[-1] - 10
    assert panel.in_training.sum() == plain.in_training.sum() - 40


@pytest.mark.parametrize("window", [100, "20w"])
def test_the_training_window_rolls_with_the_folds(tmp_path, window):
    settings = {"train_window": window, "folds": 3, "horizon": 1, "embargo": 5}
    for fold in range(3):
        panel = prepared(BARS, tmp_path, fold=fold, **settings)
        labels = np.unique(panel.time[panel.rows("train") + 1])
        assert len(labels) == 100
        assert labels[0] == panel.boundaries.val - 21 * 7 * DAY
    assert len(panel.rows("all")) == 4 * 100


def test_no_scaler_learns_from_before_the_training_window(tmp_path):
    bars = BARS.with_columns(extra=pl.int_range(pl.len()).over("symbol") * 1.0)
    panel = prepared(bars, tmp_path, train_window=100, features=["extra"])
    assert panel.preprocessing["learnt"]["scaler/features/extra"][0][0] == np.mean(range(180, 280))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embargo": 70}, "validation split has no window.* under data.embargo=70"),
        ({"train_window": "3d"}, "training split has no window.* under data.train_window=3d"),
        ({"train_window": "6m"}, "6mo for months"),
        ({"embargo": -1}, "a number of rows"),
        ({"quantiles": [5, 95]}, "from 0.001 to 0.999"),
        ({"target_lag": 5}, "set data.horizon instead"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        prepared(BARS, tmp_path, **settings)


def test_the_defaults_leave_a_stored_runs_identity_as_it_was():
    keys = {
        f"data.{key}" for key in ("quantiles", "target_lag", "embargo", "train_window", "joins")
    }
    assert not keys & identity(Composer().config([])).keys()


def test_a_run_on_a_forward_return_has_its_quantiles_a_rank_ic_and_a_backtest(tmp_path):
    bars = generate(symbols=10, days=200)["bars"]
    words = ["data.target=forward_5", "data.target_lag=5", "data.quantiles=[0.95,0.05,0.25]"]
    run = finished(tmp_path, bars, "model=cfc", *words)
    stored, metrics = pl.read_parquet(run / "predictions.parquet"), result(run)["metrics"]
    levels = (0.05, 0.25, 0.5, 0.95)
    losses = [mean_pinball_loss(stored["actual"], stored[f"q{q}"], alpha=q) for q in levels]
    ranks = stored.group_by("time").agg(ic=pl.corr("q0.5", "actual", method="spearman"))
    assert metrics["test/pinball"] == pytest.approx(np.mean(losses))
    assert metrics["test/rank_ic"] == pytest.approx(ranks["ic"].mean())
    assert metrics["test/coverage"] == pytest.approx(0.9, abs=0.1)
    signals = pl.read_parquet(run / "signals.parquet").join(stored, ["symbol", "time"])
    np.testing.assert_array_equal(signals["model"], signals["q0.5"])
    assert np.isfinite(metrics["test/sharpe"])
    again = Forecasts.read([RunDir(run)])
    assert (again.quantiles, again.reach) == (levels, 5)
    assert_reproduces(run, trainshed.load(run).predict(bars))


def test_a_return_from_open_to_open_is_known_a_row_later(tmp_path):
    label = (pl.col("open").shift(-6) / pl.col("open").shift(-1) - 1).over("symbol")
    bars = generate(symbols=2, days=200)["bars"].with_columns(y=label)
    with pytest.raises(UserError, match=r"next open\. Set data\.target_lag=6"):
        prepared(bars, tmp_path, target="y", target_lag=5)
    assert prepared(bars, tmp_path, target="y", target_lag=6).reach == 6
