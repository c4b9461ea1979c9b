"""What a run shows for review: its best epoch, its size, its command, and the user's tags."""

import pytest

from tests.support.mlflow import history, run_of
from tests.support.training import result, toy, weights
from trainshed.config.command import note_command, noted_command
from trainshed.config.compose import Composer
from trainshed.config.identity import identity
from trainshed.runs.directory import RunDir
from trainshed.tracking.client import connect
from trainshed.tracking.sync import sync

pytestmark = pytest.mark.usefixtures("undrawn")
NOTE = "mlflow.note.content"


def synced(folder):
    sync(connect(), RunDir(folder))
    return run_of(folder).data


def test_the_best_epoch_stands_beside_the_last(folder):
    toy(folder, "lr=1.5", "epochs=2")
    found, training = synced(folder), result(folder)["training"]
    step, value = min(history(run_of(folder), "val/loss"), key=lambda point: point[1])
    assert step < training["steps"] and found.metrics["val/loss"] > value
    best = [found.metrics[f"best/{key}"] for key in ("val/loss", "epoch", "step")]
    assert best == [value, step / 10, step]
    assert found.params["parameter_count"] == str(sum(w.numel() for w in weights(folder).values()))
    synced(folder)
    assert len(history(run_of(folder), "best/step")) == 1


@pytest.mark.parametrize(
    "words",
    [
        ["callbacks.a.password=hush"],
        ["callbacks.a={_target_:a.B,api_key:hush}"],
        ["callbacks.a.password=hush,hush2"],
        ["callbacks.a.password=hush!("],
        ["callbacks.a.args=[--token,hush]"],
        ["data.path=https://me:hush@example.com/a.csv"],
        ["callbacks.a.token=${oc.env:UNSET_TOKEN,hush}"],
        ["callbacks.a.text=hush-in-the-environment"],
    ],
)
def test_a_command_is_recorded_without_its_secrets(words, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hush-in-the-environment")
    note_command(["train", "-m", "lr=0.1,0.2", *words])
    key = words[0].partition("=")[0]
    assert noted_command() == f"trainshed train -m lr=0.1,0.2 '{key}=***'"


def test_a_word_that_only_leads_to_a_secret_is_blanked_too(monkeypatch):
    note_command(["train", "+mine=hush", "callbacks.a.password=${mine}"])
    monkeypatch.setenv("TRAINSHED_SECRET_CALLBACKS_A_PASSWORD", "hush")  # as composing does
    assert "hush" not in noted_command()


def test_labels_are_no_part_of_a_runs_identity():
    words = ["tags.a.b=1", "mlflow.tags.c=x", "mlflow.description=y", "mlflow.register=z@live"]
    config = Composer().config(words)
    assert config.all_tags == {"a.b": 1, "c": "x"}
    assert identity(config) == identity(Composer().config([]))


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("tags=[state]", "writes the tag state itself"),
        ("mlflow.tags.mlflow.runName=a", "Use run_name"),
        ("tags=[[a]]", "a list of names"),
        ("mlflow.register=true", "NAME@ALIAS"),
        ("mlflow.register=a/b", "cannot name a registered model"),
        ("mlflow.register=a@latest", "cannot be an alias"),
    ],
)
def test_what_mlflow_would_refuse_is_refused_before_training(word, advice):
    with pytest.raises(ValueError, match=advice):
        Composer().config([word])
