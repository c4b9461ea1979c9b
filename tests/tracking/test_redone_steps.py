"""After a kill, MLflow ends with the values of the weights that were kept."""

import json

import pytest
import torch
from lightning.pytorch import Callback

from tests.support.mlflow import history, run_of
from tests.support.training import callback, toy
from trainshed.cli.main import run
from trainshed.tracking.client import connect

EVERY_STEP = ["trainer.log_every_n_steps=1", "checkpoint.every_steps=4"]
NUDGE = f"callbacks.nudge._target_={__name__}.Nudge"


class Nudge(Callback):
    """A resumed run that takes another course, as one on a GPU does."""

    @torch.no_grad()
    def on_train_start(self, trainer, task):
        for weight in task.parameters():
            weight.mul_(0.9)


def logged(folder, attempt):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["attempt"] == attempt and "train/loss" in row["metrics"]]
    return {row["step"]: row["metrics"]["train/loss"] for row in rows}


def crash_and_redo(folder, *words):
    """Steps 5 to 7 are lost. Returns the training losses of the weights that were kept."""
    assert toy(folder, *EVERY_STEP, *callback("Crash", step=8)) == 1
    assert run(["sync", str(folder)]) == 0
    assert history(run_of(folder), "train/loss") == list(logged(folder, 1).items())
    assert toy(folder, *EVERY_STEP, *words) == 0
    for _ in range(2):
        assert run(["sync", str(folder)]) == 0
    return {step: logged(folder, 1)[step] for step in range(1, 5)} | logged(folder, 2)


@pytest.mark.parametrize("last", [4, 6, 12])
def test_the_default_store_holds_only_the_kept_values(folder, last):
    kept = crash_and_redo(folder, NUDGE, f"max_steps={last}")
    assert list(kept) == list(range(1, last + 1))
    assert kept.get(5) != logged(folder, 1)[5]
    assert history(found := run_of(folder), "train/loss") == list(kept.items())
    assert found.data.metrics["train/loss"] == kept[last]


def test_values_that_a_person_logged_are_left_alone(folder):
    toy(folder, *EVERY_STEP, *callback("Crash", step=8))
    run(["sync", str(folder)])
    connect().log_metric(run_of(folder).info.run_id, "train/loss", 47.0, step=99)
    toy(folder, *EVERY_STEP, NUDGE, "max_steps=6")
    run(["sync", str(folder)])
    assert history(run_of(folder), "train/loss")[-2:] == [(6, logged(folder, 2)[6]), (99, 47.0)]


@pytest.mark.service
def test_a_server_ends_with_the_kept_values(server, tmp_path):
    kept = crash_and_redo(same := tmp_path / "same")
    assert history(run_of(same), "train/loss") == list(kept.items())

    kept = crash_and_redo(other := tmp_path / "other", NUDGE, "max_steps=6")
    points = history(found := run_of(other), "train/loss")
    assert dict(points) == kept | {7: kept[6]}  # it cannot delete the lost step
    assert len(points) == 7 + 3
    assert found.data.metrics["train/loss"] == kept[6]
