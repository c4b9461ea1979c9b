"""An outputs folder that is moved or copied."""

import shutil

import pytest

from tests.support.mlflow import (
    artifacts,
    as_in_a_new_process,
    collect_garbage,
    mirrored,
    run_of,
    steps,
)
from tests.support.training import callback, status, toy
from trainshed.cli.main import run
from trainshed.runs.outputs import known_runs
from trainshed.tracking.client import connect

STOP = callback("SignalSelf", step=5)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def go(monkeypatch):
    def go(how, old, new):
        how(old, new)
        monkeypatch.setenv("TRAINSHED_OUTPUTS", str(new))
        as_in_a_new_process()
        return new

    return go


def move_and_link(old, new):
    old.rename(new)
    old.symlink_to(new)


def test_a_link_at_the_old_place_is_not_relied_on(folder, outputs, go):
    toy(folder, "max_steps=1")
    run(["sync", str(folder)])
    new = go(move_and_link, outputs, outputs.with_name("new"))
    assert run_of(folder).info.artifact_uri.startswith(new.as_uri())


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_runs_go_on_in_the_new_place_and_leave_the_old_one_alone(folder, outputs, go, how):
    toy(folder, *STOP)
    toy(gone := folder.with_name("gone"), "epochs=1")
    run(["sync", str(folder), str(gone)])
    connect().set_tag(run_id := status(folder)["mlflow_run_id"], "mlflow.note.content", "mine")
    connect().delete_run(status(gone)["mlflow_run_id"])
    collect_garbage()

    new = go(how, outputs, outputs.with_name("new 100% #1 é"))
    left = contents(outputs)
    runs = [new / "runs" / name for name in ("run", "gone", "next")]
    assert toy(runs[0]) == toy(runs[2], "epochs=1") == 0
    assert run(["sync", *map(str, runs)]) == 0

    assert contents(outputs) == left and outputs.exists() == (how is shutil.copytree)
    assert sorted(each.info.run_name for each in mirrored()) == ["next", "run"]
    found = run_of(runs[0])
    assert (found.info.run_id, found.data.tags["mlflow.note.content"]) == (run_id, "mine")
    assert steps(found, "val/loss") == [10, 20, 30]
    assert (new / "mlartifacts" / run_id / "artifacts" / "result.json").exists()


def test_artifacts_that_were_written_to_the_old_place_are_fetched(folder, outputs, go):
    toy(folder, "epochs=1")
    toy(stray := folder.with_name("stray"), "epochs=1")
    run(["sync", str(folder), str(stray)])
    run_id = status(stray)["mlflow_run_id"]
    new = go(shutil.move, outputs, outputs.with_name("new"))
    (outputs / "mlartifacts").mkdir(parents=True)
    shutil.move(new / "mlartifacts" / run_id, outputs / "mlartifacts")
    assert run(["runs"]) == 0
    shutil.rmtree(outputs)
    assert "result.json" in artifacts(connect().get_run(run_id))


def test_an_artifact_folder_that_the_user_chose_is_left_where_it_is(folder, tmp_path):
    (theirs := tmp_path / "big disk" / "mlartifacts").mkdir(parents=True)
    connect().create_experiment("trainshed", theirs.as_uri())
    toy(folder, "epochs=1")
    assert run(["sync", str(folder)]) == run(["runs"]) == 0
    assert run_of(folder).info.artifact_uri.startswith(theirs.as_uri())


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_runs_beside_the_outputs_folder_move_with_their_project(tmp_path, monkeypatch, how):
    old, new, fixed = tmp_path / "old", tmp_path / "new", tmp_path / "fixed"
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(old / "outputs"))
    for folder in (old / "mine", old / "outputs" / "a" / "b", fixed):
        toy(folder, "max_steps=1")
    how(old, new)
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(new / "outputs"))
    assert {run.path for run in known_runs()} == {new / "mine", new / "outputs" / "a" / "b", fixed}


def test_weights_and_data_inside_the_outputs_folder_are_found_again(outputs, go):
    source, later = outputs / "runs" / "source", outputs / "runs" / "later"
    toy(source, "max_steps=1")
    (source / "made.txt").write_text("3")
    toy(later, "init_from=source", f"data.path={source / 'made.txt'}", *STOP)
    new = go(shutil.move, outputs, outputs.with_name("new"))
    assert run(["resume", "later", "max_steps=6"]) == 0
    assert f"init_from: {new}/runs/source" in (new / "runs/later/config.yaml").read_text()
