"""Real commands, which are killed, interrupted and stopped."""

import signal

import psutil
import pytest

from tests.support.training import (
    NO_MLFLOW,
    TOY,
    all_gone,
    attempts,
    command,
    finish,
    started,
    wait_for,
)
from tests.sweeps.quick import QUICK
from tests.sweeps.reading import family, record, states, trials
from trainshed.cli.main import run
from trainshed.runs.metrics import read_rows

pytestmark = pytest.mark.usefixtures("quick_check")

SWEEP = ["train", "-m", *TOY, "parallel=2"]
WIDE = "lr=interval(0.01,0.1)"


def both_wait(folder):
    return [each["step"] for each in trials(folder).values()] == [3, 3]


def test_ctrl_c_stops_every_trial(tmp_path, hold):
    hold.write_text("seed")
    folder = tmp_path / "sweep"
    with started(*SWEEP, *QUICK, NO_MLFLOW, "seed=range(3)", f"run_dir={folder}") as process:
        wait_for(lambda: both_wait(folder), process)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        code, output = finish(process)
    assert (code, states(folder), record(folder)["state"]) == (130, ["stopped"] * 2, "stopped")
    assert all_gone(workers)
    assert f"resume {folder}" in output


@pytest.mark.service
def test_a_detached_sweep_is_stopped_by_name_and_resumed(tmp_path, hold, checked_here, capsys):
    hold.write_text("seed")
    folder = tmp_path / "sweep"
    words = [*QUICK, NO_MLFLOW, "seed=range(3)", f"run_dir={folder}", "run_name=night"]
    try:
        assert run([*SWEEP, *words, "detach=true"]) == 0
        wait_for(lambda: both_wait(folder))
        assert run(["resume", "night"]) == 2
        assert run(["stop", "night"]) == 0
    finally:
        hold.unlink()
    assert states(folder) == ["stopped"] * 2
    assert run(["resume", "night"]) == 0
    assert "3 trials, 2 at a time" in capsys.readouterr().out
    assert states(folder) == ["finished"] * 3


def killed_and_repeated(folder, hold, *words):
    """The kill comes when six trials are done, and MLflow shows the next two as running."""

    def held():
        running = (each for each in trials(folder).values() if each["state"] == "running")
        return [each for each in running if each["checkpoint_step"] in (3, 20)]  # quick, real

    def is_halfway():
        known = [each for each in held() if each["mlflow_run_id"]]
        return len(known) == 2 and states(folder).count("finished") == 6

    hold.write_text("late")
    line = [*SWEEP, *QUICK, "epochs=4", *words, f"run_dir={folder}"]
    with started(*line) as process:
        wait_for(is_halfway, process)
        children = psutil.Process(process.pid).children(recursive=True)
    wait_for(lambda: all_gone(children))
    interrupted = {each["name"] for each in held()}

    hold.unlink()
    code, output = command(*line)
    assert (code, states(folder)) == (0, ["finished"] * 12), output
    after = trials(folder)
    assert {name for name, each in after.items() if len(attempts(each["dir"])) > 1} == interrupted
    parent, nested = family()
    assert sorted(each.info.run_name for each in nested) == sorted(after)
    assert {each.info.status for each in (parent, *nested)} == {"FINISHED"}
    return after


@pytest.mark.service
def test_a_grid_of_twelve_survives_kill_9(tmp_path, hold):
    """The seventh trial has a real worker, which must go on from its checkpoint."""
    name = "lr=0.02 seed=2"
    real = [f"+launcher.real=['{name}']", "callbacks.x._target_=tests.sweeps.holding.Hold"]
    after = killed_and_repeated(tmp_path / "s", hold, "lr=0.01,0.02,0.03", "seed=range(4)", *real)
    rows = [row for row, _ in read_rows(after[name]["dir"] / "metrics.jsonl")]
    epochs = {(row.attempt, row.step) for row in rows if "val/loss" in row.metrics}
    assert epochs == {(1, 10), (1, 20), (2, 30), (2, 40)}


@pytest.mark.service
def test_a_search_of_twelve_survives_kill_9(tmp_path, hold):
    words = ["search=optuna", "search.trials=12", "search.prune_after=null", WIDE]
    killed_and_repeated(tmp_path / "s", hold, *words)


@pytest.mark.service
def test_two_rank_trials_each_run_once(tmp_path):
    words = [NO_MLFLOW, "epochs=1", "hardware.devices=2", "lr=0.01,0.02", f"run_dir={tmp_path}"]
    code, output = command(*SWEEP, *words)
    assert (code, states(tmp_path)) == (0, ["finished"] * 2), output
    for name, each in trials(tmp_path).items():
        assert [attempt["hardware"]["devices"] for attempt in attempts(each["dir"])] == [2]
        log = (each["dir"] / "training_log.csv").read_text().splitlines()
        assert [f"lr={row.split(',')[-1]}" for row in log[1:]] == [name]
