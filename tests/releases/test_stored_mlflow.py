"""Today's code keeps whole the MLflow store that each release wrote, and what people did in it."""

import json
import shutil

import mlflow
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.mlflow import as_in_a_new_process, history, mirrored, run_of
from tests.support.training import result, status
from trainshed.cli.main import run
from trainshed.tracking.client import connect
from trainshed.tracking.store import store_uri
from trainshed.tracking.view import view_of

pytestmark = pytest.mark.release
NOTE = "mlflow.note.content"


@pytest.fixture
def outputs_at(project, tmp_path, monkeypatch):
    """Moves the outputs folder, as the release left it, to a new place."""
    made, aside = project / "outputs", project / "aside"

    def move(how):
        how(shutil.copytree(project / "untouched", made), new := tmp_path / "new")
        monkeypatch.setenv("TRAINSHED_OUTPUTS", str(new))
        return new

    made.rename(aside)
    as_in_a_new_process()
    yield move
    shutil.rmtree(made, ignore_errors=True)
    aside.rename(made)
    as_in_a_new_process()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names_and_notes():
    return {r.info.run_id: (r.info.run_name, r.data.tags.get(NOTE, "")) for r in mirrored()}


def assert_model_loads(uri, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_uri())
    bars = pl.read_csv(project / "bars.csv").to_pandas()
    forecasts = pl.from_pandas(mlflow.pyfunc.load_model(uri).predict(bars))
    released = pl.read_parquet(project / "predicted" / "bars.parquet")
    assert_frame_equal(forecasts.select("q0.5"), released.select("q0.5"), abs_tol=1e-6)


def test_sync_keeps_ids_edits_and_deletions(project, monkeypatch):
    def models():
        found = connect().search_logged_models([mirrored()[0].info.experiment_id])
        return {model.model_id for model in found}

    before, logged = names_and_notes(), models()
    assert run(["sync"]) == 0
    assert names_and_notes() == before and models() == logged
    assert {"best/val/loss", "best/epoch"} < {*run_of(project / "outputs/runs/bars").data.metrics}
    assert run_of(project / "outputs/runs/bars").info.run_name == "my best"
    assert {"deleted", "collected"}.isdisjoint(name for name, _ in before.values())
    assert_model_loads("models:/forecaster@live", project, monkeypatch)
    words = ["models:/forecaster@live", str(project / "bars.csv"), "--python-path", str(project)]
    assert run(["predict", *words]) == 0


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_store_is_whole(project, outputs_at, monkeypatch, how):
    new, old = outputs_at(how), project / "outputs"
    left = contents(old)
    ids = {status(file.parent)["mlflow_run_id"] for file in new.rglob("status.json")}
    assert run(["resume", "bars-stopped"]) == run(["sync"]) == 0
    assert contents(old) == left and old.exists() == (how is shutil.copytree)
    shutil.rmtree(old, ignore_errors=True)

    assert {status(file.parent)["mlflow_run_id"] for file in new.rglob("status.json")} == ids
    after = names_and_notes()
    assert len(ids - {*after}) == 2  # the one that was deleted, and the one collected
    assert len({*after} - ids) == len([*new.glob("sweeps/*")])  # their parents
    for name in ("bars", "bars-stopped"):
        assert after[status(new / "runs" / name)["mlflow_run_id"]] == (
            "my best",
            "Ship *this* one.",
        )
    run_id = status(new / "runs" / "bars")["mlflow_run_id"]
    for uri in ("models:/forecaster@live", f"runs:/{run_id}/model"):
        assert_model_loads(uri, project, monkeypatch)


def test_the_ui_opens_a_sweep_on_its_winner(outputs_at):
    folder = outputs_at(shutil.move) / "sweeps" / "grid"
    record = json.loads((folder / "sweep.json").read_text())
    view = view_of(connect(), record["id"])
    first, _ = connect().search_runs([view.experiment], view.filter, order_by=[view.order])
    assert first.info.run_id == status(folder / record["winner"])["mlflow_run_id"]
    assert first.data.tags["sweep.winner"] == "true"
    assert (
        first.data.tags["test.outcome"] == result(folder / record["winner"])["details"]["outcome"]
    )


def test_a_name_and_a_verdict_that_nobody_edited_still_follow_the_run(outputs_at):
    folder = outputs_at(shutil.move) / "runs" / "ppo"
    before = result(folder)["verdict"]
    assert run(["resume", "ppo", "epochs=3", "run_name=longer", "mlflow.enabled=false"]) == 0
    (folder / "result.json").write_text(json.dumps(result(folder) | {"verdict": "New."}))
    assert run_of(folder).data.tags[NOTE].replace("\\", "") == before
    assert run(["sync", "longer"]) == 0
    assert (run_of(folder).info.run_name, run_of(folder).data.tags[NOTE]) == ("longer", "New.")


def test_steps_that_were_redone_get_the_values_of_the_kept_weights(outputs_at):
    folder = outputs_at(shutil.move) / "runs" / "redone"
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    kept = {r["step"]: r["metrics"]["train/loss"] for r in rows if "train/loss" in r["metrics"]}
    assert history(run_of(folder), "train/loss") != list(kept.items())
    assert run(["sync", "redone"]) == 0
    assert history(run_of(folder), "train/loss") == list(kept.items())


def test_a_continued_copy_is_a_run_of_its_own(outputs_at):
    original = outputs_at(shutil.move) / "runs" / "table-stopped"
    copy = shutil.copytree(original, original.with_name("a-copy"))
    assert run(["resume", str(copy)]) == run(["sync", str(original)]) == 0
    assert [run_of(each).info.status for each in (original, copy)] == ["KILLED", "FINISHED"]


def test_runs_that_lose_their_status_stay_the_same_runs(outputs_at):
    def facts(folder):
        found = status(folder)
        keys = ("name", "state", "attempt", "mlflow_run_id")
        return [found[key] for key in keys], found["parent"] and found["parent"]["name"]

    new = outputs_at(shutil.move)
    before = {file.parent: facts(file.parent) for file in new.rglob("status.json")}
    ids = {each.info.run_id for each in mirrored()}
    for folder in before:
        (folder / "status.json").unlink()
    assert run(["runs"]) == 0
    assert {folder: facts(folder) for folder in before} == before
    assert run(["resume", "folds-stopped"]) == run(["sync"]) == 0
    assert {each.info.run_id for each in mirrored()} == ids
    assert run_of(new / "runs" / "folds-stopped").info.status == "FINISHED"
