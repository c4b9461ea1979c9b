"""docs/tutorial.md is run command by command, and what it says of the results is checked."""

import contextlib
import runpy
import sys
from unittest import mock

import polars as pl
import pytest

from tests.support.training import HERE, ROOT, result, without_charts
from trainshed.cli.main import run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder), without_charts():
        patch.setenv("TRAINSHED_OUTPUTS", str(folder / "outputs"))
        patch.setattr(sys, "path", [*sys.path])
        for program, *words in runpy.run_path(ROOT / "scripts/bench/tutorial.py")["commands"]():
            if program == "python":
                with mock.patch.object(sys, "argv", words):
                    runpy.run_path(words[0], run_name="__main__")
            else:
                assert run([*words, *(HERE if words[0] == "train" else ())]) == 0, words
    sys.modules.pop("desk", None)
    return folder


def test_the_planted_signals_are_found_and_traded(folder):
    """One test, so that only one process runs the page."""
    runs = {each.name: result(each) for each in (folder / "runs").iterdir()}
    rank_ic, sharpe = (
        {name: each["metrics"].get(f"test/{metric}") for name, each in runs.items()}
        for metric in ("rank_ic", "sharpe")
    )
    assert 0.05 < rank_ic["trees"] < 0.15 < rank_ic["joined"]
    details = runs["trees"]["details"]
    assert details["backtest"]["outcome"] == "better" != details["outcome"]
    assert rank_ic["late"] == pytest.approx(rank_ic["trees"], abs=0.03)
    assert min(rank_ic["both"], rank_ic["since"]) > 0.15 and rank_ic["weekly"] > 0
    assert "q0.95" in pl.read_parquet_schema(folder / "runs/weekly/predictions.parquet")
    assert {"log_har", "garch"} <= set(runs["risk"]["baselines"])
    assert runs["risk"]["metrics"]["test/qlike"] > 0

    assert sharpe["costly"] < 0 and min(sharpe[name] for name in ("both", "best4", "mine")) > 2
    board = pl.read_csv(next(folder.glob("outputs/sweeps/*/leaderboard.csv")))
    daily, weekly = (board.filter(board["strategy.rebalance"] == n)["val/sharpe"] for n in (1, 5))
    assert weekly.max() < daily.min() / 2
    change = runs["since"]["details"]["change"]
    assert change["rank_ic"]["low"] < 0 < change["rank_ic"]["high"]
    assert change["sharpe"]["then"] == pytest.approx(sharpe["best4"]) and sharpe["since"] > 2
    scored = pl.read_parquet(folder / "runs/since/predictions.parquet")
    assert str(scored["time"].min().date()) == "2020-09-30"  # the close before the first outcome

    today = pl.read_csv(folder / "today.csv")
    assert today["position"].sort().to_list() == [0] * 8 + [0.25] * 4
