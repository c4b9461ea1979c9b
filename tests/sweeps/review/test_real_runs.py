"""What the workloads leave for a comparison, and when they count as scored on the same data."""

import numpy as np
import polars as pl
import pytest

from tests.support.markets import planted
from tests.support.training import HERE, result
from trainshed.cli.main import run
from trainshed.market.backtest.ledger import Ledger
from trainshed.market.backtest.tape import tape_of
from trainshed.market.source import BarsSource
from trainshed.report.evidence import Losses, Returns
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.baselines import suite
from trainshed.workloads.forecasting.results import scored_on

pytestmark = pytest.mark.usefixtures("undrawn")

BARS = planted(0, days=600, symbols=2).with_columns(extra=pl.col("close").sin())
DATES = [str(BARS["time"][row].date()) for row in (420, 510)]
LATE = BARS.filter((pl.col("symbol") == "S0") | (pl.col("time") > BARS["time"][410]))
TINY = ["model.width=4", "data.context=4", "data.horizon=2", "epochs=1", "max_steps=2"]


@pytest.fixture
def panel(tmp_path):
    def of(frame=BARS, **settings):
        frame.write_parquet(path := tmp_path / "bars.parquet")
        config = BarsSource.Config(path=str(path), **settings)
        return BarsSource(config).prepare(tmp_path, write=False)

    return of


def digests(panel):
    tape = tape_of(panel, "val")
    return scored_on(panel), Returns.of(Ledger(tape, np.ones(len(tape))), panel).traded_on


def nudged(row, factor):
    close = pl.when(pl.int_range(pl.len()) == row).then(pl.col("close") * factor).otherwise("close")
    return BARS.with_columns(close=close)


@pytest.mark.parametrize(
    ("change", "same_forecasts", "same_market"),
    [
        ({"context": 8}, True, True),
        ({"features": ["extra"]}, True, True),
        ({"split": DATES}, True, True),
        ({"split": DATES, "frame": BARS.filter(pl.col("time") > BARS["time"][99])}, True, True),
        ({"folds": 3, "fold": 0}, True, True),
        ({"frame": nudged(450, 1 + 1e-15)}, True, True),
        ({"horizon": 1}, False, True),
        ({"costs": 1}, True, False),
        ({"frame": nudged(450, 1.0005)}, False, False),
        ({"frame": nudged(590, 1.0005)}, False, False),
        ({"split": [0.7, 0.1, 0.2]}, False, False),
        ({"split": [*DATES, "2002-03-01"]}, False, False),
        ({"folds": 3, "fold": 1}, False, False),
        ({"symbols": ["S0"]}, False, False),
    ],
)
def test_what_makes_runs_comparable(change, same_forecasts, same_market, panel):
    before, after = digests(panel()), digests(panel(**change))
    assert (before[0] == after[0], before[1] == after[1]) == (same_forecasts, same_market)


def test_another_target_is_not_comparable(panel):
    assert scored_on(panel(target="volatility")) != scored_on(panel())


def test_contexts_share_their_sample_of_a_large_validation_split(panel, monkeypatch):
    monkeypatch.setattr(suite, "_MOST_VALIDATION_WINDOWS", 80)
    short, long = (panel(LATE, context=context) for context in (4, 20))
    assert len(short.rows("val")) > len(long.rows("val")) > 150
    ours, theirs = map(suite.validation_rows, (short, long))
    assert len(ours) == len(theirs) == 80
    assert set(ours) & set(long.rows("val")) <= set(theirs)


def trained(folder, *words):
    BARS.write_parquet(path := folder.with_name("bars.parquet"))
    assert run(["train", *HERE, *TINY, f"data.path={path}", f"run_dir={folder}", *words]) == 0
    return folder


def test_a_forecaster_and_a_walking_agent_meet_in_the_validation_backtest(tmp_path, compare):
    cfc = trained(tmp_path / "cfc", "model=cfc", "data.costs=0")
    ppo = trained(tmp_path / "ppo", "model=ppo", "data.costs=0", "data.folds=2", "model.envs=2")
    metrics, details = result(cfc)["metrics"], result(cfc)["details"]
    losses = Losses.read(RunDir(cfc)).table
    assert losses["loss"].mean() == pytest.approx(result(cfc)["objective"])
    assert losses["baseline"].mean() == pytest.approx(details["validation"][details["opponent"]])
    assert Returns.read(RunDir(cfc)).daily.sum() == pytest.approx(metrics["val/net_return"])
    first_fold = result(ppo / "folds/0")["metrics"]
    assert Returns.read(RunDir(ppo)).daily.sum() == pytest.approx(first_fold["val/net_return"])

    said = compare(cfc, ppo)
    for name, sharpe in (("cfc", metrics["val/sharpe"]), ("ppo", first_fold["val/sharpe"])):
        assert f"{name} 1 {sharpe:.2f}" in said
    assert "deflated Sharpe ratio is" in said and "favours agents" in said
    assert "--by sharpe" in compare(cfc, ppo, "--by", "objective", code=2)
    said = compare(cfc, "--by", "sharpe")
    assert f"{details['backtest']['verdict']} That is the only trial." in said
    assert "by val/pinball" in compare(cfc) and "by val/net_return" in compare(ppo)
