import yaml

from tests.support.mlflow import mirrored
from tests.support.training import HERE, TOY, callback, status
from trainshed.cli.main import run

SWEEP = ["train", "-m", *TOY, "epochs=1"]


def trials(folder):
    return {
        status(path.parent)["name"]: status(path.parent) for path in folder.glob("*/status.json")
    }


def test_trials_are_nested_in_mlflow_and_a_failure_stops_no_other(tmp_path, capfd):
    assert run([*SWEEP, "model.fits=0,99", f"run_dir={tmp_path}/sweep"]) == 1
    assert "model.fits=0   failed" in capfd.readouterr().out
    found = {each.info.run_name: each for each in mirrored()}
    parent = found.pop("sweep model.fits")
    assert {name: each.info.status for name, each in found.items()} == {
        "model.fits=0": "FAILED",
        "model.fits=99": "FINISHED",
    }
    assert {each.data.tags["mlflow.parentRunId"] for each in found.values()} == {parent.info.run_id}


def test_repeating_a_sweep_continues_it_and_a_wider_grid_adds_trials(tmp_path):
    words = [*SWEEP, *HERE, f"run_dir={tmp_path}"]
    assert run([*words, "seed=0,1", *callback("Crash", step=2)]) == 1
    assert run([*words, "seed=0,1", "lr=0.01,0.02", "hardware=l4"]) == 0
    assert {each["total_steps"] for each in trials(tmp_path).values()} == {10}  # one batch size
    assert {name: (s["state"], s["attempt"]) for name, s in trials(tmp_path).items()} == {
        "seed=0 lr=0.01": ("finished", 2),
        "seed=1 lr=0.01": ("finished", 2),
        "seed=0 lr=0.02": ("finished", 1),
        "seed=1 lr=0.02": ("finished", 1),
    }


def test_a_typo_in_the_last_trial_stops_the_first(outputs, capsys):
    assert run([*SWEEP, "model.width=4,wide"]) == 2
    assert "model.width=wide" in capsys.readouterr().err
    assert not outputs.exists()


def test_a_dry_run_lists_the_trials(outputs, capsys):
    assert run([*SWEEP, "hardware=low,l4", "dry_run=true"]) == 0
    plans = yaml.safe_load(capsys.readouterr().out)["trials"]
    assert [(p["trial"], p["batch_size"]) for p in plans] == [
        ("hardware=low", 4),
        ("hardware=l4", 32),
    ]
    assert not outputs.exists()


def test_a_signal_ends_the_whole_sweep(tmp_path):
    words = [*SWEEP, *HERE, f"run_dir={tmp_path}", "seed=0,1", *callback("SignalSelf", step=2)]
    assert run(words) == 143
    assert [each["state"] for each in trials(tmp_path).values()] == ["stopped"]
