"""A copy of a run never writes into its original's MLflow run."""

import json
import shutil

import pytest

from tests.support.mlflow import history, mirrored, run_of, steps
from tests.support.panels import two_symbols
from tests.support.training import HERE, TINY, TOY, callback, status, toy
from trainshed.cli.main import run

STOP = callback("SignalSelf", step=15)
PARENT = "mlflow.parentRunId"


def sync(*folders):
    assert run(["sync", *map(str, folders)]) == 0


def stopped(folder):
    toy(folder, *STOP)
    sync(folder)
    return run_of(folder)


def assert_apart(copy, original, before):
    found = run_of(original)
    assert (found.info.run_id, found.info.status) == (before.info.run_id, "KILLED")
    assert (found.data.tags, steps(found, "val/loss")) == (before.data.tags, [10])
    own = run_of(copy)
    assert (own.info.status, steps(own, "val/loss")) == ("FINISHED", [10, 20, 30])
    assert len(mirrored()) == 2


@pytest.mark.parametrize("place", ["outputs/runs/a copy", "backup/run"])
def test_a_continued_copy_is_a_run_of_its_own(folder, tmp_path, place):
    before = stopped(folder)
    toy(copy := shutil.copytree(folder, tmp_path / place))
    sync(copy, folder)
    assert_apart(copy, folder, before)
    assert status(copy)["id"] != status(folder)["id"]
    assert run_of(copy).info.run_name == copy.name


def test_an_idle_copy_does_not_set_its_original_back(folder, capsys):
    before = stopped(folder)
    copy = shutil.copytree(folder, folder.with_name("zz"))
    toy(folder)
    sync(folder, copy)
    assert [(r.info.run_id, r.info.status) for r in mirrored()] == [
        (before.info.run_id, "FINISHED")
    ]
    assert f"Left out (1): {copy}" in capsys.readouterr().out


def test_a_moved_run_stays_the_same_run_beside_its_copy(folder):
    before = stopped(folder)
    shutil.copytree(folder, folder.with_name("copy"))
    toy(moved := folder.rename(folder.with_name("moved")))
    sync(moved)
    assert [(r.info.run_id, r.info.status) for r in mirrored()] == [
        (before.info.run_id, "FINISHED")
    ]


def test_a_refused_attempt_leaves_a_copy_as_it_was(folder, tmp_path):
    def contents():
        files = [path for path in copy.rglob("*") if path.is_file() and path.name != "train.log"]
        return {path: path.read_bytes() for path in files if path.stat().st_size}

    stopped(folder)
    copy = shutil.copytree(folder, folder.with_name("copy"))
    before = contents()
    (other := tmp_path / "other.txt").write_text("2")
    assert toy(copy, f"data.path={other}") == 2
    assert contents() == before


@pytest.fixture
def shared_store(tmp_path, empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_store, tmp_path)}")


@pytest.mark.usefixtures("shared_store")
def test_a_copy_in_another_outputs_folder_with_the_same_store(folder, outputs, monkeypatch):
    before = stopped(folder)
    other = shutil.copytree(outputs, outputs.with_name("other"))
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(other))
    toy(copy := other / "runs" / "run")
    sync(copy)
    assert_apart(copy, folder, before)


@pytest.mark.usefixtures("shared_store")
def test_copies_on_two_machines_part_once_both_have_trained_on(folder, tmp_path):
    """Only one of them is in sight at a time, at the same path."""
    stopped(folder)
    copy = shutil.make_archive(tmp_path / "copy", "tar", folder)
    toy(folder, "epochs=2")
    sync(folder)
    first = run_of(folder)
    losses = history(first, "train/loss")
    shutil.rmtree(folder)
    shutil.unpack_archive(copy, folder)
    sync(folder)
    assert [each.info.status for each in mirrored()] == ["FINISHED"]
    toy(folder)
    for _ in range(2):
        sync(folder)
        shutil.rmtree(folder / ".mlflow")
    assert history(first, "train/loss") == losses
    assert steps(run_of(folder), "val/loss") == [10, 20, 30]
    assert len(mirrored()) == 2


def children(parent_id):
    return {each.info.run_id for each in mirrored() if each.data.tags.get(PARENT) == parent_id}


@pytest.mark.usefixtures("quick_sweeps")
def test_a_copied_sweep_gets_its_own_parent_and_a_copied_trial_none(folder, outputs):
    def sweep(folder, rates):
        words = [*TOY, *HERE, "epochs=1", f"lr={rates}", f"run_dir={folder}"]
        assert run(["train", "-m", *words]) == 0
        sync(folder)
        trials = json.loads((folder / "sweep.json").read_text())["trials"]
        return [folder / trial["folder"] for trial in trials]

    first = sweep(outputs / "sweeps" / "a", "0.1,0.2")
    second = sweep(shutil.copytree(first[0].parent, outputs / "sweeps" / "b"), "0.1,0.2,0.3")
    assert run(["resume", str(shutil.copytree(first[0], folder)), "epochs=2"]) == 0
    sync(folder, *first)
    for trials in (first, second):
        ids = {status(trial)["mlflow_run_id"] for trial in trials}
        assert children(run_of(trials[0]).data.tags[PARENT]) == ids
    assert PARENT not in run_of(folder).data.tags
    assert len(mirrored()) == 3 + 4 + 1


@pytest.mark.usefixtures("undrawn")
def test_a_copy_takes_its_folds_along(folder, tmp_path):
    two_symbols(100).write_parquet(bars := tmp_path / "bars.parquet")
    words = ["model=cfc", *HERE, *TINY, "data.folds=2", f"data.path={bars}", "max_steps=4"]
    assert run(["train", *words, *callback("SignalSelf", step=2), f"run_dir={folder}"]) == 143
    sync(folder)
    copy = shutil.copytree(folder, folder.with_name("copy"))
    assert run(["resume", str(copy), "callbacks.SignalSelf.step=3"]) == 143
    sync(copy, folder)
    for whole in (folder, copy):
        ids = {status(fold)["mlflow_run_id"] for fold in whole.glob("folds/*")}
        assert children(status(whole)["mlflow_run_id"]) == ids
    assert len(mirrored()) == 4
