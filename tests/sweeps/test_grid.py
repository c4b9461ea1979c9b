import csv
import shutil

import pytest
import yaml

from tests.support.mlflow import artifacts
from tests.support.training import HERE, NO_MLFLOW, ROOT, TOY, attempts, callback
from tests.sweeps.quick import QUICK
from tests.sweeps.reading import family, record, states, trials
from trainshed.cli.main import run
from trainshed.runs.status import Lock

pytestmark = pytest.mark.usefixtures("checked_here", "undrawn")

SWEEP = ["train", "-m", *TOY, "epochs=1"]


def test_trials_are_nested_in_mlflow_and_a_failure_stops_no_other(tmp_path, capfd):
    folder = tmp_path / "sweep"
    words = ["launcher.in_process=true", "checkpoint.every_steps=choice(3)"]
    assert run([*SWEEP, "model.fits=0,99", *words, f"run_dir={folder}"]) == 1
    assert "model.fits=0 checkpoint.every_steps=3 failed: " in capfd.readouterr().out
    parent, children = family()
    assert sorted((r.data.params["model.fits"], r.info.status) for r in children) == [
        ("0", "FAILED"),
        ("99", "FINISHED"),
    ]
    assert {each.data.params["checkpoint.every_steps"] for each in children} == {"3"}
    assert (parent.info.status, artifacts(parent)) == ("FAILED", {"leaderboard.csv", "report.html"})
    best = next(csv.DictReader((folder / "leaderboard.csv").read_text().splitlines()))
    assert parent.data.tags["winner"] == best["name"] == "model.fits=99 checkpoint.every_steps=3"
    assert parent.data.metrics["winner/objective"] == pytest.approx(float(best["objective"]), 1e-4)


def test_repeating_a_sweep_continues_it_and_a_wider_grid_adds_trials(tmp_path):
    words = [*SWEEP, *HERE, f"run_dir={tmp_path}"]
    assert run([*words, "seed=0,1", *callback("Crash", step=2)]) == 1
    assert run([*words, "seed=0,1", "lr=0.01,0.02", "hardware=l4"]) == 0
    assert {each["total_steps"] for each in trials(tmp_path).values()} == {10}  # one batch size
    assert run([*words, "seed=0", "lr=0.02", "epochs=1,2"]) == 0
    assert {name: s["attempt"] for name, s in trials(tmp_path).items()} == {
        "seed=0 lr=0.01": 2,
        "seed=1 lr=0.01": 2,
        "seed=0 lr=0.02": 1,
        "seed=1 lr=0.02": 1,
        "epochs=2": 1,
    }
    assert record(tmp_path)["trials"][-1]["values"] == {"seed": 0, "lr": 0.02, "epochs": 2}


def test_resume_needs_neither_the_folder_nor_the_yaml_files_nor_a_stored_secret(
    tmp_path, monkeypatch, capsys
):
    secret, home = "hunter2hunter2", tmp_path / "home"
    shutil.copytree(ROOT / "tests/support/conf", home / "conf")
    (home / "seed.txt").write_text("7")
    monkeypatch.chdir(home)
    words = ["--config-dir", "conf", *TOY[2:], "data.path=seed.txt", "seed=0,1", "run_dir=../sweep"]
    words += [*callback("SignalSelf", step=2), *callback("Diary", token=secret)]
    assert run(["train", "-m", *HERE, "epochs=1", *words]) == 143
    assert states(folder := tmp_path / "sweep") == ["stopped"]
    assert not [p for p in folder.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()]

    shutil.rmtree(home / "conf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRAINSHED_SECRET_CALLBACKS_DIARY_TOKEN")
    again = [f"callbacks.Diary.token={secret}", "callbacks.SignalSelf=null"]
    for words, message in {
        (): "callbacks.Diary.token is a secret",
        ("seed=2",): "resume adds no trials",
        ("lr=0.5",): "lr: 0.01 -> 0.5",
    }.items():
        assert run(["resume", "sweep", *words]) == 2
        assert message in capsys.readouterr().err
    assert run(["resume", "sweep seed", *again, "epochs=2"]) == 0
    assert [(t["state"], t["step"]) for t in trials(folder).values()] == [("finished", 20)] * 2

    (home / "seed.txt").write_text("8")
    assert run(["resume", "sweep"]) == 2
    assert "The data is not what this run trained on" in capsys.readouterr().err


def test_a_typo_in_the_last_trial_stops_the_first(outputs, capsys):
    assert run([*SWEEP, "model.width=4,wide"]) == 2
    assert "model.width=wide" in capsys.readouterr().err
    assert not (outputs / "sweeps").exists()


def test_a_dry_run_lists_the_trials(outputs, capsys):
    assert run([*SWEEP, "hardware=low,l4", "parallel=8", "dry_run=true"]) == 0
    plan = yaml.safe_load(capsys.readouterr().out)
    assert plan["parallel"] == 2
    assert [(p["trial"], p["batch_size"]) for p in plan["trials"]] == [
        ("hardware=low", 4),
        ("hardware=l4", 32),
    ]
    assert not outputs.exists()


def test_a_sweeps_folder_takes_one_command_at_a_time_and_no_plain_run(tmp_path, capsys):
    words = [*TOY, *QUICK, NO_MLFLOW, "epochs=1", f"run_dir={tmp_path}"]
    with Lock.acquire(tmp_path / ".lock"):
        assert run(["train", "-m", *words, "seed=0,1"]) == 2
    assert "is already running" in capsys.readouterr().err
    assert run(["train", "-m", *words, "seed=0,1", "parallel=2"]) == 0
    assert run(["train", *words]) == 2
    assert "is a sweep. Add -m" in capsys.readouterr().err

    trial = trials(tmp_path)["seed=0"]["dir"]
    assert "share:\n  - 0\n  - 2" in (trial / "config.yaml").read_text()
    assert run(["resume", str(trial), "epochs=2"]) == 0
    assert len(attempts(trial)) == 2
    assert "share: null" in (trial / "config.yaml").read_text()


def test_a_host_that_is_down_costs_no_trial(tmp_path, capsys):
    words = [*QUICK, NO_MLFLOW, "+launcher.host=[down,up]", "seed=range(3)", f"run_dir={tmp_path}"]
    assert run([*SWEEP, *words]) == 0
    assert states(tmp_path) == ["finished"] * 3
    assert "going on without down. down does not answer." in capsys.readouterr().out
