"""`init_from` never scores the dates that its weights, or their ancestors, learnt from."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
import torch

from tests.support.markets import planted, weekdays
from tests.support.training import HERE, TINY, checkpoint, run, without_charts

DAYS = [str(day.date()) for day in weekdays(300)]
MODELS = {
    "cfc": ["model.width=8"],
    "ppo": ["model.envs=8", "model.rollout=8", "model.steps_per_epoch=64"],
}


def split(val, test):
    return f"data.split=[{DAYS[val]},{DAYS[test]}]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lineage")
    planted(0, signal=0, days=300, symbols=1).write_parquet(folder / "bars.parquet")
    return folder


@pytest.fixture
def train(folder, capsys):
    """Returns the refusal, if there is one."""

    def train(into, *words, model="cfc"):
        own = [f"model={model}", *MODELS[model], f"data.path={folder}/bars.parquet", *TINY]
        with without_charts():
            code = run(["train", *own, *HERE, "max_steps=1", f"run_dir={into}", *words])
        assert code in (0, 2)
        return " ".join(capsys.readouterr().err.split()) if code else None

    return train


@pytest.fixture
def parent(folder, train):
    if not (folder / "parent").exists():
        assert not train(folder / "parent", split(150, 200))
    return folder / "parent"


def advice(refusal):
    return re.search(r"Use '(data\.split=.*?)'", refusal)[1]


def as_format_1(run_dir):
    for path in run_dir.rglob("*.ckpt"):
        stored = torch.load(path, weights_only=True)
        del stored.get("trainshed", stored)["seen"]
        torch.save(stored, path)


@pytest.mark.parametrize("model", MODELS)
def test_dates_that_the_parent_saw_are_refused_with_a_split_that_works(tmp_path, train, model):
    assert not train(tmp_path / "parent", split(150, 200), model=model)
    source = f"init_from={tmp_path}/parent"
    refusal = train(tmp_path / "leaky", source, split(60, 100), model=model)
    assert f"before {DAYS[200]}, but this run's test split starts at {DAYS[100]}" in refusal
    assert advice(refusal) == split(150, 200)
    assert not train(tmp_path / "child", source, advice(refusal), model=model)
    seen = json.loads((tmp_path / "child/model/model.json").read_text())["details"]["seen"]
    assert [each["validated_before"][:10] for each in seen] == [DAYS[200]] * 2


def test_validation_on_dates_that_the_parent_trained_on_is_refused(tmp_path, train, parent):
    assert "validation split" in train(tmp_path, f"init_from={parent}", split(100, 220))


def test_a_checkpoint_carries_its_dates_wherever_it_goes(tmp_path, train, parent):
    for name in ("best", "last"):
        lone = shutil.copy(parent / f"checkpoints/{name}.ckpt", tmp_path)
        assert DAYS[200] in train(tmp_path / name, f"init_from={lone}", split(60, 100))


def test_stored_runs_have_their_ancestors_worked_out(tmp_path, train, parent):
    first, second = shutil.copytree(parent, tmp_path / "first"), tmp_path / "second"
    assert not train(second, f"init_from={first}", "init_seen_until=nothing", split(60, 100))
    for each in (first, second):
        as_format_1(each)
    source = f"init_from={second}/checkpoints/best.ckpt"
    assert advice(train(tmp_path / "third", source, split(60, 100))) == split(150, 200)
    shutil.rmtree(first)
    assert "it is not known" in train(tmp_path / "fourth", source, split(150, 200))


def test_weights_without_dates_need_the_user_to_state_them(tmp_path, train, parent):
    torch.save({"state_dict": checkpoint(parent)["state_dict"]}, lone := tmp_path / "lone.ckpt")
    source, stated = f"init_from={lone}", f"init_seen_until={DAYS[199]}"
    assert "init_seen_until=DATE" in train(tmp_path / "a", source)
    assert "test split starts" in train(tmp_path / "b", source, stated, split(150, 199))
    assert "is no date" in train(tmp_path / "c", source, "init_seen_until=soon")
    assert not train(tmp_path / "d", source, stated, split(150, 200))
    assert "test split starts" in train(tmp_path / "e", f"init_from={tmp_path}/d", split(99, 199))


def test_refitted_weights_have_seen_everything(tmp_path, train):
    assert not train(tmp_path / "parent", "refit=true")
    (weights,) = tmp_path.glob("parent/refit/*/checkpoints/last.ckpt")
    assert "give later data" in train(tmp_path / "a", f"init_from={weights}")
    as_format_1(tmp_path / "parent")
    assert "give later data" in train(tmp_path / "b", f"init_from={weights}")


def test_a_table_of_steps_is_advised_fractions(tmp_path, train):
    y = 50 + np.random.default_rng(0).normal(size=301).cumsum()
    pl.DataFrame({"y": y}).write_parquet(path := tmp_path / "y.parquet")
    words = "data=table", f"data.path={path}"
    assert not train(tmp_path / "parent", *words)
    words += (f"init_from={tmp_path}/parent",)
    refusal = train(tmp_path / "leaky", *words, "data.split=[0.4,0.2,0.4]")
    assert not train(tmp_path / "child", *words, advice(refusal))


def test_steps_are_not_taken_to_lie_before_dates(tmp_path, train):
    table = "data=table", "data.target=close", "data.observed=[]"
    assert not train(tmp_path / "parent", *table, "data.time=[]")
    assert "it is not known" in train(tmp_path / "child", *table, f"init_from={tmp_path}/parent")
