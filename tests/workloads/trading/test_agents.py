"""Whole runs. scripts/bench/agents.py repeats the learning over more seeds, beside a peer."""

import numpy as np
import polars as pl
import pytest
import torch

import trainshed
from tests.support.evaluating import evaluate
from tests.support.markets import best_rule, planted, weekdays
from tests.support.panels import prepared
from tests.support.ranks import train_ranks
from tests.support.training import (
    HERE,
    assert_same_run,
    callback,
    checkpoint,
    result,
    run,
    weights,
)
from trainshed.config.compose import Composer
from trainshed.errors import UserError
from trainshed.worker.checks import load_parts

AGENTS = pytest.mark.parametrize("model", ["dqn", "ppo"])
SMALL = ["model.envs=8", "model.rollout=8", "model.steps_per_epoch=256", "model.episode_length=12"]
WRAPPING = ["model.replay=100", "model.target_every=192", "model.exploration_steps=256"]


@pytest.fixture(autouse=True)
def without_pictures(request, monkeypatch):
    """Drawing takes longer than these runs train."""
    if "report" not in request.node.name:
        monkeypatch.setattr("trainshed.report.page.png", lambda charts: b"")


@pytest.fixture
def few_bars(tmp_path):
    planted(0, days=600, symbols=2).write_parquet(path := tmp_path / "few.parquet")
    return path


def words_for(model, folder, path):
    small = [*SMALL, *(WRAPPING if model == "dqn" else []), "epochs=2"]
    return ["train", f"model={model}", f"data.path={path}", f"run_dir={folder}", *small]


def train(model, folder, path, *words):
    return run([*words_for(model, folder, path), *HERE, *words])


def one_full_epoch(model, frame, folder):
    frame.write_parquet(path := folder / "bars.parquet")
    words = [f"model={model}", f"data.path={path}", f"run_dir={folder}/run", "epochs=1"]
    assert run(["train", *words, *HERE]) == 0
    return result(folder / "run")


@AGENTS
def test_a_planted_signal_is_learnt_and_credited(model, tmp_path):
    scored = one_full_epoch(model, frame := planted(0), tmp_path)
    rule = best_rule(prepared(frame, tmp_path), "test")
    assert scored["metrics"]["test/net_return"] >= 0.8 * rule.total(rule.net) > 0
    assert scored["details"]["outcome"] == "better"


@AGENTS
def test_no_edge_is_claimed_on_a_random_walk(model, tmp_path):
    assert one_full_epoch(model, planted(0, signal=0), tmp_path)["verdict"].startswith("No evid")


@AGENTS
def test_a_stopped_run_continues_to_the_same_bits(model, tmp_path, few_bars):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    assert train(model, whole, few_bars) == 0
    assert train(model, stopped, few_bars, *callback("SignalSelf", step=5)) == 143
    assert train(model, stopped, few_bars) == 0
    assert_same_run(stopped, whole)
    for part in ["environment", *["replay"] * (model == "dqn")]:
        torch.testing.assert_close(checkpoint(stopped)[part], checkpoint(whole)[part])


@AGENTS
def test_two_ranks_make_the_updates_of_one(model, tmp_path, few_bars):
    assert train(model, tmp_path / "one", few_bars) == 0
    train_ranks(tmp_path / "two", *words_for(model, tmp_path / "two", few_bars)[1:], model=[])
    ours, theirs = weights(tmp_path / "two"), weights(tmp_path / "one")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
    assert result(tmp_path / "two")["objective"] == result(tmp_path / "one")["objective"]


def test_passes_stop_once_the_policy_has_moved_too_far(tmp_path, few_bars):
    for limit, passes in (("null", 4), ("1e-12", 1)):
        train("ppo", tmp_path / limit, few_bars, "max_steps=1", f"model.max_kl={limit}")
        assert checkpoint(tmp_path / limit)["optimizer_states"][0]["state"][0]["step"] == passes


def test_the_target_network_is_copied_only_when_due(tmp_path, few_bars):
    def layer(name, steps):
        assert train("dqn", tmp_path / "run", few_bars, f"max_steps={steps}") == 0
        return weights(tmp_path / "run")[f"{name}.layers.0.weight"]

    learnt = layer("network", 3)  # after 192 steps in the environment
    assert not torch.equal(layer("frozen", 3), learnt)
    assert torch.equal(layer("frozen", 6), learnt)


def test_test_prices_do_not_reach_the_weights_or_the_choice_of_best(tmp_path, few_bars):
    frame, other = pl.read_parquet(few_bars), planted(1, days=600, symbols=2)
    start = frame["time"][510]
    changed = pl.concat([frame.filter(time := pl.col("time") < start), other.filter(~time)])
    changed.write_parquet(tmp_path / "changed.parquet")
    train("ppo", tmp_path / "a", few_bars)
    train("ppo", tmp_path / "b", tmp_path / "changed.parquet")
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)
    a, b = result(tmp_path / "a"), result(tmp_path / "b")
    assert a["objective"] == b["objective"] == -a["metrics"]["val/net_return"]
    assert a["metrics"]["test/net_return"] != b["metrics"]["test/net_return"]


@AGENTS
def test_predict_and_the_export_take_the_positions_of_the_backtest(model, tmp_path, few_bars):
    assert train(model, tmp_path / "run", few_bars, "lr=3e-3", "model.envs=64") == 0
    agent, backtest = trainshed.load(tmp_path / "run"), tmp_path / "run/backtest.parquet"
    predicted = agent.predict(few_bars)
    both = pl.read_parquet(backtest).join(predicted, ["symbol", "time"], maintain_order="left")
    held = both.select(pl.col("position").shift(fill_value=0).over("symbol")).to_numpy()
    chosen = np.take_along_axis(both["if_short", "if_flat", "if_long"].to_numpy(), held + 1, 1)
    assert chosen.ravel().tolist() == both["position"].to_list()
    assert both["position"].n_unique() > 1
    newest = agent.predict(pl.read_parquet(few_bars), newest=True)
    assert newest.equals(predicted.filter(time=predicted["time"].max()).with_columns(stale=False))

    onnxruntime = pytest.importorskip("onnxruntime")
    assert agent.export(tmp_path / "agent.onnx") < 1e-5
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")

    def policy(seen):
        return torch.from_numpy(session.run(None, {"observation": seen.numpy()})[0])

    assert agent.positions(policy, few_bars).equals(predicted)


def test_folds_are_pooled_into_one_backtest_and_report(tmp_path, few_bars):
    assert train("dqn", tmp_path / "run", few_bars, "data.folds=2", "data.costs=1") == 0
    pooled, table = result(tmp_path / "run"), pl.read_parquet(tmp_path / "run/backtest.parquet")
    folds = [result(path.parent) for path in sorted(tmp_path.glob("run/*/**/result.json"))]
    assert table.columns == ["symbol", "time", "position", "gross", "cost", "net", "weight"]
    assert len(table) == table.n_unique(["symbol", "time"]) == 2 * 90
    totals = table["net"].sum() / 2, sum(fold["metrics"]["test/net_return"] for fold in folds)
    assert totals == pytest.approx([pooled["metrics"]["test/net_return"]] * 2)
    assert pooled["objective"] == folds[0]["objective"]
    assert list(pooled["baselines"]) == ["flat", "buy_and_hold", "momentum"]
    page = (tmp_path / "run/report.html").read_text()
    assert all(each in page for each in ("Equity and drawdown", "Positions", "S1", "costs 1 bp"))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("refit=true", "for forecasters"),
        ("data.target=volatility", "Leave data.target unset"),
        ("data.costs=cheap", "basis points"),
    ],
)
def test_settings_that_cannot_work_are_refused(word, message, tmp_path, few_bars, capsys):
    assert train("ppo", tmp_path / "run", few_bars, word) == 2
    assert message in "".join(capsys.readouterr())


def test_the_check_before_a_dry_run_or_a_sweep_refuses_them_too():
    config = Composer().config(["model=dqn", "refit=true", "data.target=volume"])
    with pytest.raises(UserError, match=r"(?s)for forecasters.*Leave data.target unset"):
        load_parts(config)


def test_an_agent_is_evaluated_on_later_bars_and_takes_new_symbols(tmp_path):
    bars, cut = planted(0, days=800, symbols=3), weekdays(800)[600]
    bars.filter(pl.col("time") < cut, pl.col("symbol") != "S2").write_parquet(
        old := tmp_path / "a.parquet"
    )
    bars.write_parquet(new := tmp_path / "b.parquet")
    assert train("ppo", tmp_path / "run", old, "lr=3e-3") == 0
    then = result(tmp_path / "run")
    assert result(evaluate(tmp_path / "run"))["metrics"] == pytest.approx(then["metrics"])
    later = evaluate(tmp_path / "run", new)
    traded = pl.read_parquet(later / "backtest.parquet")
    assert traded["time"].min() == weekdays(800)[599] and traded["symbol"].n_unique() == 3
    assert result(later)["details"]["change"]["sharpe"]["then"] == pytest.approx(
        then["metrics"]["test/sharpe"]
    )
