"""`model.config_json`, and the two keys that are second names for root keys."""

import json

import pytest

from trainshed.config.compose import Composer
from trainshed.config.identity import identity
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.worker.checks import load_parts

GNN = {"hidden_channels": 16, "n_hops": 1, "layer": "GATConv", "dropout_prob": 0.2}
GNN |= {"batch_size": 4096, "fan_out": 16, "num_epochs": 3}
XGB = {"max_depth": 6, "learning_rate": 1e-05, "num_parallel_tree": 3}
XGB |= {"num_boost_round": 64, "gamma": 0.5}


def model(kind="GNN_XGBoost", **groups):
    return {"kind": kind, "gpu": "single", "hyperparameters": {"gnn": GNN, "xgb": XGB} | groups}


def with_json(folder, content, *words):
    path = folder / "training.json"
    paths = {"data_dir": "/data", "output_dir": "/trained_models"}
    path.write_text(
        content if isinstance(content, str) else json.dumps({"paths": paths, "models": content})
    )
    return Composer().config(["model=gnn_xgboost", *words, f"model.config_json={path}"])


def test_config_yaml_alone_repeats_a_run_from_json(tmp_path):
    config = with_json(tmp_path, [model()])
    assert config.model.settings == {"config_json": None, "gnn": GNN, "xgb": XGB}
    assert (config.epochs, config.batch_size) == (3, 4096)
    assert (config.data.settings["path"], config.run_dir) == (None, None)

    (tmp_path / "training.json").unlink()
    RunDir(tmp_path).write_config(config)
    assert Composer(tmp_path).config([]) == config


def test_overrides_win_under_either_name(tmp_path):
    words = ["epochs=5", "model.gnn.batch_size=64", "model.xgb={max_depth:2}"]
    config = with_json(tmp_path, [model()], *words)
    assert (config.epochs, config.batch_size) == (5, 64)
    assert config.model.settings["gnn"] == GNN | {"num_epochs": 5, "batch_size": 64}
    assert config.model.settings["xgb"] == XGB | {"max_depth": 2}


def test_a_run_is_extended_under_either_name():
    stored = Composer().config(["model=gnn_xgboost"])
    for key in ("epochs", "model.gnn.num_epochs"):
        longer = Composer().amend(stored, [f"{key}=30"])
        assert longer.epochs == longer.model.settings["gnn"]["num_epochs"] == 30
        assert identity(longer) == identity(stored)


def test_a_run_whose_batch_size_was_chosen_for_it_resumes_and_repeats(tmp_path):
    stored = Composer().config(["model=gnn_xgboost"]).model_copy(update={"batch_size": 512})
    RunDir(tmp_path).write_config(stored)
    for again in (Composer().amend(stored, []), Composer(tmp_path).config([])):
        assert again.batch_size == again.model.settings["gnn"]["batch_size"] == 512


def test_two_values_for_one_setting_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"model.gnn.num_epochs and epochs are one setting"):
        Composer().config(["model=gnn_xgboost", "epochs=2", "model.gnn.num_epochs=3"])
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\nmodel: {gnn: {num_epochs: 3}}"
    (tmp_path / "experiment/mine.yaml").write_text(text)
    with pytest.raises(UserError, match="the YAML files have 3 and 8"):
        Composer(extra=(tmp_path,)).config(["model=gnn_xgboost", "experiment=mine"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([model("GNN_XGB")], "kind GNN_XGB is not supported. Did you mean GNN_XGBoost?"),
        ([model(), model()], "it lists 2 models"),
        ([model(gnn={"fanout": 3})], "gnn.fanout is not a key. Did you mean fan_out?"),
        ([model(gnn={"learning_rate": 0.01})], "add lr=0.01"),
        ([model(xgb={"max_depth": [3, 6]})], "-m model.xgb.max_depth=3,6"),
        ([model(gnn=3)], "must have the form"),
        ("[]", "it lists no models"),
        ("{,}", "it is not JSON"),
    ],
)
def test_bad_json_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=f"training.json: .*{message}"):
        with_json(tmp_path, content)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.config_json=nowhere.json", "nowhere.json cannot be read"),
        ("model.gnn.n_hops=5", "the limit is 20,000"),
        ("data.label_delay=soon", "give a number of days"),
        ("refit=true", "move data.split"),
    ],
)
def test_bad_settings_are_refused(word, message):
    with pytest.raises(UserError, match=message):
        load_parts(Composer().config(["model=gnn_xgboost", word]))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("trainshed.errors.find_spec", lambda name: name != "xgboost")
    with pytest.raises(UserError, match=r"needs xgboost.*pip install '\.\[fraud\]'"):
        load_parts(Composer().config(["model=gnn_xgboost"]))
