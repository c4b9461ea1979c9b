"""The baselines and the loss of volatility, against the `arch` package and known answers."""

from dataclasses import replace

import numpy as np
import pytest
from arch import arch_model
from arch.univariate import HARX
from scipy.stats import norm

from trainshed.market.quantiles import Quantiles
from trainshed.market.source import BarsSource
from trainshed.workloads.forecasting import results, sections
from trainshed.workloads.forecasting.baselines import suite
from trainshed.workloads.forecasting.baselines.returns import garch_variances
from trainshed.workloads.forecasting.baselines.volatility import har_logs
from trainshed.workloads.forecasting.forecasts import Forecasts, qlike
from trainshed.workloads.forecasting.verdict import ForecastComparison, notes


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    config = BarsSource.Config(symbols=["SP500"], target="volatility", horizon=3)
    return BarsSource(config).prepare(tmp_path_factory.mktemp("cache"), write=False)


def test_log_har_is_that_of_arch(panel):
    train, rows = panel.rows("train"), panel.rows("test")
    model = HARX(np.log(panel.values), lags=[1, 5, 22], rescale=False)
    fit = model.fit(first_obs=train[0] - 21, last_obs=train[-1] + 2, disp="off")
    theirs = fit.forecast(horizon=1, start=rows[0]).mean.to_numpy()[: len(rows), 0]
    np.testing.assert_allclose(har_logs(panel, train)(rows)[:, 0], theirs, atol=1e-8)


def test_garch_is_that_of_arch_at_every_step(panel):
    rows = panel.rows("test")
    model = arch_model(100 * panel.returns, mean="zero", p=1, o=1, q=1, dist="t")
    fit = model.fit(last_obs=int(panel.in_training.sum()), disp="off")
    theirs = fit.forecast(horizon=3, start=rows[0]).variance.to_numpy()[: len(rows)] / 1e4
    np.testing.assert_allclose(garch_variances(panel, panel.rows("train"))(rows), theirs, rtol=2e-3)


def test_both_are_baselines_of_volatility_and_beat_the_last_value(panel, tmp_path):
    theirs, rows = suite.baselines(panel, tmp_path), panel.rows("test")
    forecasts = Forecasts.of(panel, rows, theirs.test["ridge"], theirs.test)
    test = ForecastComparison("net", panel.target, forecasts, theirs.validation)
    found = {name: test.metrics(scores) for name, scores in test.theirs.items()}
    for name in ("log_har", "garch"):
        assert found[name]["test/qlike"] < found["last_value"]["test/qlike"]
        assert found[name]["test/coverage"] == pytest.approx(0.8, abs=0.12)


def test_the_median_alone_is_given_no_interval(panel):
    rows = panel.rows("test")
    last = np.broadcast_to(panel.values[rows, None, None], (len(rows), panel.horizon, 1))
    made = Forecasts.of(panel, rows, 0.9 * last, {"last_value": last})
    made = replace(made, quantiles=Quantiles([0.5]))
    test = ForecastComparison("net", panel.target, made, {"last_value": 1.0})
    report = sections.of_test(test, [results.split_times(panel)])
    said = f"{test.metrics(test.ours)} {sections.legend(test)} {notes(test)} {report}"
    assert "coverage" not in said.lower() and " 0% interval" not in said


@pytest.mark.parametrize("levels", [(0.1, 0.5, 0.9), (0.01, 0.5)])
def test_qlike_is_that_of_the_true_mean_variance_and_least_there(levels):
    actual = np.random.default_rng(0).lognormal(-4, 0.4, (20_000, 1))
    true = np.broadcast_to(np.exp(-4 + 0.4 * norm.ppf(levels)), (20_000, 1, len(levels)))
    ratio = actual**2 / np.exp(-8 + 2 * 0.4**2)
    losses = [qlike(actual, factor * true, Quantiles(levels)) for factor in (1, 0.95, 1.05)]
    assert losses[0] == pytest.approx(np.mean(ratio - np.log(ratio) - 1))
    assert losses[0] == min(losses)
