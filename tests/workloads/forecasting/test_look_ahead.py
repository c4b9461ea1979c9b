"""Whole runs in which nothing may depend on later bars."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trainshed
from tests.support.markets import planted, weekdays
from tests.support.panels import PRICES, hours, random_bars
from tests.support.trained import finished
from tests.support.training import HERE, result, run
from trainshed.report.text import summary_table

pytestmark = pytest.mark.usefixtures("undrawn")

DAYS, BARS = weekdays(260), planted(0, days=260, symbols=4)
SPLIT = f"data.split=[{DAYS[120].date()},{DAYS[160].date()}]"
COSTS = "data.costs={tick_size:0.001,point_value:1000,ticks:1,fee:0}"
MODELS = {
    "cfc": ["data.horizon=5", "model.width=8"],
    "ppo": ["model.envs=8", "model.rollout=8", "model.steps_per_epoch=64"],
}


def trained(folder, frame, model="cfc", *words):
    folder.mkdir()
    frame.write_parquet(path := folder / "bars.parquet")
    own = [f"model={model}", *MODELS[model], f"data.path={path}", f"run_dir={folder}/run"]
    assert run(["train", *own, *HERE, SPLIT, COSTS, "data.context=8", "max_steps=2", *words]) == 0
    return folder / "run"


def tampered(rng, last):
    """After each symbol's own day, it is delisted, or it crashes first, or its prices change."""
    parts = []
    for (_,), bars in BARS.group_by("symbol", maintain_order=True):
        day, kind = last + int(rng.integers(6)), rng.integers(3)
        moves = rng.normal(-0.12 * (kind == 1), 0.02, len(bars)) * (np.arange(len(bars)) > day)
        bars = bars.with_columns(pl.col(PRICES) * np.exp(moves.cumsum()))
        parts.append(bars.head([day + 1, day + 5, len(bars)][kind]))
    return pl.concat(parts)


@pytest.mark.parametrize("model", MODELS)
def test_later_bars_change_no_earlier_forecast_or_position(tmp_path, model):
    whole = trained(tmp_path / "whole", BARS, model)
    assert pl.read_parquet(whole / "backtest.parquet")["position"].abs().mean() > 0.3
    cases = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        last = int(rng.integers(170, 245))
        cases.append((DAYS[last], trained(tmp_path / str(seed), tampered(rng, last), model)))
    for name in ("backtest", "signals") if model == "cfc" else ("backtest",):
        for last, other in cases:
            tables = (pl.read_parquet(each / f"{name}.parquet") for each in (whole, other))
            earlier = (each.filter(pl.col("time") < last) for each in tables)
            decided = (each.drop("gross", "cost", "net", strict=False) for each in earlier)
            assert_frame_equal(*decided, rel_tol=1e-5, abs_tol=1e-8)


def test_folds_trade_every_bar_as_each_fold_did(tmp_path):
    pooled = trained(
        tmp_path / "folds", tampered(np.random.default_rng(0), 230), "cfc", "data.folds=2"
    )
    folds = pl.read_parquet(pooled / "folds/*/backtest.parquet").sort("symbol", "time")
    assert_frame_equal(pl.read_parquet(pooled / "backtest.parquet"), folds)
    assert folds.group_by("symbol").last()["position"].abs().sum() > 0


def test_what_undoes_a_profit_is_printed_with_the_verdict(tmp_path):
    """Terms for one contract on four markets always earn a caveat."""
    scored = result(trained(tmp_path / "caveats", BARS))
    caveats = scored["details"]["backtest"]["notes"][1:]
    assert caveats
    assert all(each in " ".join(summary_table(scored).split()) for each in caveats)


def test_predict_leaves_out_a_day_that_is_not_over(tmp_path, caplog):
    frame = random_bars(hours(300))
    model = trainshed.load(finished(tmp_path, frame, "data.resample=1d"))
    early, whole = (model.predict(frame.head(-cut), newest=True) for cut in (5, 7))
    assert_frame_equal(early, whole)
    assert caplog.text.count("Left out the last bar of AAA: it is unfinished") == 1
