"""Logged models, and the way into MLflow's registry and out of it."""

import os
import shutil

import mlflow
import numpy as np
import pytest

import trainshed
from tests.support.lightning_project import train
from tests.support.mlflow import history, mirrored, run_of
from tests.support.training import result, without_charts
from trainshed.cli.main import run
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Parent
from trainshed.runs.sweep_record import SweepRecord, TrialRecord, write_record
from trainshed.tracking.client import connect
from trainshed.tracking.store import path_of, store_uri
from trainshed.tracking.sync import sync

pytestmark = pytest.mark.usefixtures("undrawn")
ROWS = np.eye(4)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registered") / "run"
    with pytest.MonkeyPatch.context() as patch, without_charts():
        patch.setenv("TRAINSHED_OUTPUTS", str(folder.with_name("outputs")))
        worst = ["monitor.metric=val/loss", "monitor.mode=max"]  # which the second epoch has
        assert train(folder, *worst, "epochs=1", "run_name=v1.0", "mlflow.register=blobs@live") == 0
    return folder


@pytest.fixture
def trained(original, folder):
    return RunDir(shutil.copytree(original, folder))


def versions(name="blobs"):
    return sorted(int(v.version) for v in connect().search_model_versions(f"name = '{name}'"))


def predicted(uri):
    return trainshed.load(uri, python_path=[]).predict(ROWS).tolist()


def test_a_logged_model_has_a_name_the_scores_the_settings_and_the_data(trained):
    sync(connect(), trained)
    found, scores = run_of(trained.path), result(trained.path)
    [model] = connect().search_logged_models([found.info.experiment_id])
    assert model.name == f"Classifier v1_0, step {scores['training']['best_step']}"
    metrics = {each.key: each.value for each in model.metrics}
    assert scores["metrics"].items() <= metrics.items()
    assert metrics["best/val/loss"] == -metrics["objective"] == -scores["objective"]
    assert {each.dataset_name for each in model.metrics} == {"Blobs"}
    assert all(len(history(found, key)) == 1 for key in metrics)
    [copy] = path_of(found.info.artifact_uri).glob("model/weights-*")
    assert copy.samefile(path_of(model.artifact_location) / copy.name)
    size = sum(each.numel() for each in trainshed.load(trained.path).module.parameters())
    assert model.params == found.data.params and model.params["parameter_count"] == str(size)


def test_the_key_registers_once_even_after_an_outage_and_respects_edits(trained, monkeypatch):
    def down(*_):
        raise ConnectionError

    monkeypatch.setattr(client := connect(), "set_registered_model_alias", down)
    with pytest.raises(ConnectionError):
        sync(client, trained)
    sync(connect(), trained)
    assert versions() == [1] and predicted("models:/blobs@live") == predicted(trained.path)
    client.delete_model_version("blobs", "1")
    shutil.rmtree(trained.mirror_state)
    sync(connect(), trained)
    assert versions() == []


def test_the_verb_registers_once_and_the_version_outlives_the_run(trained, capsys, tmp_path):
    expected = predicted(trained.path)
    for alias in ("one", "two"):
        assert run(["register", str(trained.path), "mine", "--alias", alias]) == 0
    assert "already version 1 of mine" in capsys.readouterr().out and versions("mine") == [1]
    shutil.rmtree(trained.path)
    before = dict(os.environ)
    for uri in ("models:/mine@one", "models:/mine/1", "models:/mine/latest"):
        assert predicted(uri) == expected
    assert dict(os.environ) == before

    np.save(file := tmp_path / "rows.npy", ROWS)
    assert run(["predict", "models:/mine@two", str(file), "--python-path", str(tmp_path)]) == 0
    for uri, advice in {
        "models:/mine@two": "Go on only if you trust it",
        "models:/mime@two": "Did you mean mine?",
        "models:/mine@three": "Use models:/mine@one or",
        "models:/mine/2": "mine has no version 2",
        "models:/mine": "models:/NAME@ALIAS",
    }.items():
        assert run(["predict", uri, str(file)]) == 2
        assert advice in capsys.readouterr().err


def test_the_verb_logs_a_deleted_model_again_but_refuses_a_deleted_run(trained, capsys):
    run_id = sync(client := connect(), trained)
    client.delete_logged_model(client.get_run(run_id).outputs.model_outputs[0].model_id)
    assert run(["register", str(trained.path), "mine"]) == 0
    assert predicted("models:/mine/1") == predicted(trained.path)
    client.delete_run(run_id)
    assert run(["register", str(trained.path), "other"]) == 2
    assert "is deleted in MLflow" in capsys.readouterr().err


@pytest.mark.parametrize("is_sqlite", [True, False], ids=["sqlite", "as-on-a-server"])
def test_extending_a_run_changes_no_version(trained, monkeypatch, is_sqlite):
    if not is_sqlite:
        monkeypatch.setattr("trainshed.tracking.model.sqlite_file", lambda: None)
    uri, first = f"runs:/{sync(connect(), trained)}/model", predicted(trained.path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_uri())
    mlflow.register_model(uri, "theirs")
    assert run(["resume", str(trained.path), "epochs=2"]) == 0
    sync(connect(), trained)
    assert (second := predicted(trained.path)) != first
    assert predicted("models:/blobs/1") == predicted("models:/theirs/1") == first
    assert predicted("models:/blobs@live") == second
    assert mlflow.pyfunc.load_model(uri).predict(ROWS).tolist() == second
    if is_sqlite:
        mlflow.register_model(uri, "theirs")
        assert predicted("models:/theirs/2") == second


def test_a_sweep_registers_only_its_winner(original, folder):
    trials = [RunDir(shutil.copytree(original, folder / name)) for name in "ab"]
    for trial in trials:
        own = {"id": trial.path.name, "parent": Parent(id="sweep", name="sweep")}
        trial.write_status(trial.status().model_copy(update=own))
        tags = {"desk": "rates", "trial": trial.path.name}
        trial.write_config(trial.config().model_copy(update={"tags": tags}))
    entries = [TrialRecord(folder=name, name=name) for name in "ab"]
    write_record(folder, SweepRecord(id="sweep", name="sweep", trials=entries, winner="b"))
    *_, winner = [sync(connect(), trial) for trial in trials]
    assert [version.run_id for version in connect().search_model_versions()] == [winner]
    [parent] = [each.data.tags for each in mirrored() if "trials" in each.data.tags]
    assert (parent["desk"], parent.get("trial"), parent["folder"]) == ("rates", None, str(folder))
    assert run(["register", str(folder), "best"]) == 0
    assert connect().get_model_version("best", "1").run_id == winner
