from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.markets import FEE, planted, tape
from tests.support.training import HERE, TINY, result, run
from trainshed.market.backtest.portfolio import Strategy

traded = Strategy().trade
pytestmark = pytest.mark.usefixtures("undrawn")


def test_it_enters_on_a_median_that_pays_and_leaves_when_the_sign_turns():
    medians = FEE * np.array([1.5, 2.5, 0.1, -1.5, -2.5, 3, 3, np.nan])
    assert traded(tape(np.zeros(8)), medians).position.tolist() == [0, 1, 1, 0, -1, 1, 1, 1]


def test_it_decides_on_the_fee_that_it_has_seen():
    steps = tape(np.zeros(4))
    steps = replace(steps, steps=steps.steps.with_columns(fee_seen=FEE * np.array([9, 9, 1, 9])))
    assert traded(steps, np.full(4, 3 * FEE)).position.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("folds", [1, 2])
def test_a_return_forecaster_is_backtested_as_an_agent_is(tmp_path, folds):
    planted(0, days=300, symbols=2).write_parquet(path := tmp_path / "bars.parquet")
    words = [f"data.path={path}", f"data.folds={folds}", f"run_dir={tmp_path}/run", "max_steps=2"]
    assert run(["train", "model=cfc", *HERE, *TINY, *words]) == 0
    table, scored = pl.read_parquet(tmp_path / "run/backtest.parquet"), result(tmp_path / "run")
    assert len(table) == 2 * 45
    assert table["position"].abs().sum() > 0
    assert scored["metrics"]["test/net_return"] == pytest.approx(table["net"].sum() / 2)
    assert all("test/sharpe" in each for each in (scored["metrics"], *scored["baselines"].values()))
    assert "Equity and drawdown" in (tmp_path / "run/report.html").read_text()
