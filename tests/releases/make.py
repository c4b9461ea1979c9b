"""Fill a project as a user of a release would. It runs on that release's code, in the project."""

import json
import shutil
import sys
from pathlib import Path

import mlflow
from cases import RELEASES

import trainshed
from tests.support.warm import forked_helpers
from trainshed.cli.main import run

EDITS = {"mlflow.runName": "my best", "mlflow.note.content": "Ship *this* one.", "desk": "rates"}


def train(kind, name, case, exit_code, *words):
    folder = f"outputs/{kind}/{name}"
    assert run(["train", *case.words, f"run_dir={folder}", *words]) == exit_code, name


def train_twice(kind, name, case, *words):
    train(kind, name, case, 0, *words)
    Path("stop").write_text(str(case.stop_after))
    train(kind, f"{name}-stopped", case, 143, *words)


def run_id(name):
    return json.loads(Path("outputs/runs", name, "status.json").read_text())["mlflow_run_id"]


def redo_steps(case):
    """A run whose steps 5 to 7 were lost, and then redone with other values."""
    Path("crash").write_text("8")
    train("runs", "redone", case, 1)
    metrics = Path("outputs/runs/redone/metrics.jsonl")
    assert run(["resume", "redone", "micro_batch_size=8"]) == 0
    assert metrics.read_text().count('"step": 6,') > 1


def review_in_mlflow():
    from mlflow.cli import gc

    mlflow.set_tracking_uri(uri := f"sqlite:///{Path('outputs/mlflow.db').absolute()}")
    client = mlflow.MlflowClient()
    for name in ("bars", "bars-stopped"):
        for key, value in EDITS.items():
            client.set_tag(run_id(name), key, value)
    version = mlflow.register_model(f"runs:/{run_id('bars')}/model", "forecaster")
    client.set_registered_model_alias("forecaster", "live", version.version)
    client.delete_run(run_id("collected"))
    gc(["--backend-store-uri", uri, "--tracking-uri", uri], standalone_mode=False)
    client.delete_run(run_id("deleted"))


def main(commit, code):
    assert Path(trainshed.__file__).is_relative_to(code), trainshed.__file__
    release = RELEASES[commit]
    for name, case in release.runs.items():
        train_twice("runs", name, case)
        assert run(["predict", name, case.data, "--out", f"predicted/{name}.parquet"]) == 0
    for name, case in release.sweeps.items():
        train_twice("sweeps", name, case, "-m")
    for name in ("deleted", "collected"):
        train("runs", name, release.runs["table"], 0)
    redo_steps(release.runs["bars"])
    review_in_mlflow()
    shutil.copytree("outputs", "untouched")


if __name__ == "__main__":
    with forked_helpers():
        main(*sys.argv[1:])
