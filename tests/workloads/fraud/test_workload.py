"""Whole runs: what they learn, what they cannot have seen, and how they resume."""

import os
import signal
from datetime import timedelta

import polars as pl
import pytest

from tests.support.training import assert_same_run, result
from tests.support.transactions import QUICK, random_transactions, train
from trainshed.workloads.fraud.sample import sample_frame
from trainshed.workloads.fraud.trees import Trees
from trainshed.workloads.fraud.workload import GraphTask

pytestmark = pytest.mark.usefixtures("composed_once")

FRAME = random_transactions()
DECLARED = ["data.features=distance", "data.categories=channel"]
TIME = pl.col("time")


def predictions(folder):
    parts = (pl.read_parquet(folder / f"{name}.parquet") for name in ("predictions", "baselines"))
    return pl.DataFrame([column for part in parts for column in part])


def test_two_hops_reveal_a_ring_and_one_does_not(tmp_path):
    rings = sample_frame(seed=1, rings_only=True)
    for name, hops in (("two", 2), ("one", 1)):
        words = [f"model.gnn.n_hops={hops}", "epochs=5", "model.xgb.num_boost_round=40"]
        assert train(rings, tmp_path / name, *words) == 0
    two, one = result(tmp_path / "two"), result(tmp_path / "one")
    history = two["baselines"]["xgb_history"]["test/pr_auc"]
    assert two["details"]["outcome"] == "better"
    assert two["metrics"]["test/pr_auc"] > history + 0.4
    assert one["metrics"]["test/pr_auc"] < history + 0.15
    assert one["details"]["outcome"] != "better"


def test_later_transactions_and_recent_labels_change_no_earlier_score(tmp_path):
    def scored(name, frame):
        assert train(frame, tmp_path / name, *QUICK, *DECLARED) == 0
        return predictions(tmp_path / name).drop("label")

    before = scored("before", FRAME)
    now = before["time"].min() + timedelta(2)  # so the recent labels reach back before the test
    later, recent = now < TIME, now - timedelta(7) <= TIME

    def changed(name, where, value):
        return pl.when(where).then(value).otherwise(name).alias(name)

    other = FRAME.with_columns(
        changed("fraud", recent, 1 - pl.col("fraud")),
        changed("user", later, pl.col("user") - 9),
        changed("merchant", later, pl.col("merchant") * 3),
        changed("amount", later, pl.col("amount") * 1000),
        changed("distance", later, -1e6),
        changed("channel", later, pl.lit("a new one")),
    )
    after = scored("after", other)
    assert before.filter(~later).equals(after.filter(~later)) and len(after.filter(~later)) > 20

    # The control: labels just old enough do count, though nothing was trained on them.
    known = TIME.is_between(now - timedelta(9), now - timedelta(7), closed="left")
    after = scored("control", FRAME.with_columns(changed("fraud", known, 1 - pl.col("fraud"))))
    assert before.filter(now - timedelta(2) >= TIME).equals(
        after.filter(now - timedelta(2) >= TIME)
    )
    assert not before.filter(~later).equals(after.filter(~later))


def test_the_trees_resume_exactly_without_the_network(tmp_path, monkeypatch, capsys):
    words = [*QUICK, *DECLARED, "model.xgb.num_parallel_tree=2"]
    monkeypatch.setattr("trainshed.workloads.fraud.trees.ROUNDS_PER_SAVE", 4)
    assert train(FRAME, tmp_path / "whole", *words) == 0
    rounds, plain = [], Trees._round

    def troubled(trees, booster, *matrices):
        rounds.append((trees.name, booster.num_boosted_rounds()))
        if len(rounds) == 6:
            os.kill(os.getpid(), signal.SIGTERM)
        if len(rounds) == 20:
            raise RuntimeError("as good as killed")
        return plain(trees, booster, *matrices)

    monkeypatch.setattr(Trees, "_round", troubled)
    broken = tmp_path / "broken"
    assert train(FRAME, broken, *words) == 143
    monkeypatch.setattr(GraphTask, "loss", None)
    assert train(FRAME, broken, *words) == 1
    (file := broken / "checkpoints/xgb_history.ubj.gz").write_bytes(file.read_bytes()[:-9])
    assert train(FRAME, broken, *words) == 0

    assert [n for name, n in rounds if name == "gnn_xgboost"] == [*range(6), *range(4, 12)]
    assert "xgb_history.ubj.gz is damaged" in "".join(capsys.readouterr())
    assert_same_run(broken, tmp_path / "whole")
    assert predictions(broken).equals(predictions(tmp_path / "whole"))


def test_an_extended_run_grows_trees_for_its_new_network(tmp_path):
    def trees(*words):
        assert train(FRAME, tmp_path / "run", *words) == 0
        files = sorted((tmp_path / "run/checkpoints").glob("*.ubj.gz"))
        return [file.read_bytes() for file in files]

    first, second = trees(*QUICK), trees(*QUICK[1:], "model.gnn.num_epochs=3")
    assert result(tmp_path / "run")["training"]["best_epoch"] > 1
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True, True]


@pytest.mark.filterwarnings("error::UserWarning:sklearn")
def test_a_test_split_without_frauds_gets_no_verdict(tmp_path):
    frame = FRAME.with_columns(fraud=pl.col("fraud") * (TIME.dt.month() < 5))
    assert train(frame, tmp_path / "run", *QUICK) == 0
    found = result(tmp_path / "run")
    assert found["verdict"].startswith("Too few frauds to judge the model: the test split has 0")
    assert found["metrics"]["test/pr_auc"] is None
