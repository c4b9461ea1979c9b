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


@pytest.mark.service
@pytest.mark.parametrize(
    "words",
    [
        ["lr=0.01,0.02,0.03", "seed=range(4)"],
        [*QUICK, "epochs=4", "search=optuna", "search.trials=12", "search.prune_after=null", WIDE],
    ],
    ids=["grid", "search"],
)
def test_twelve_trials_survive_kill_9(tmp_path, words, hold):
    hold.write_text("late")  # quick trials would be over before the kill
    folder = tmp_path / "sweep"
    line = [*SWEEP, "epochs=2", *words, f"run_dir={folder}"]
    with started(*line) as process:
        wait_for(lambda: states(folder).count("finished") >= 6, process, seconds=900)
        wait_for(lambda: "running" in states(folder), process)
        children = psutil.Process(process.pid).children(recursive=True)
    wait_for(lambda: all_gone(children))
    before = trials(folder)
    done = {name for name, each in before.items() if each["state"] == "finished"}
    assert 6 <= len(done) < len(before) < 12

    hold.unlink()
    with started(*line) as process:
        output = process.communicate(timeout=900)[0]
    assert (process.returncode, states(folder)) == (0, ["finished"] * 12), output
    after = trials(folder)
    assert all(after[name]["dir"] == each["dir"] for name, each in before.items())
    assert [name for name in done if len(attempts(after[name]["dir"])) != 1] == []
    parent, nested = family()
    assert sorted(each.info.run_name for each in nested) == sorted(after)
    assert {each.info.status for each in (parent, *nested)} == {"FINISHED"}


@pytest.mark.service
def test_two_rank_trials_each_run_once(tmp_path):
    words = [NO_MLFLOW, "epochs=1", "hardware.devices=2", "lr=0.01,0.02", f"run_dir={tmp_path}"]
    code, output = command(*SWEEP, *words)
    assert (code, states(tmp_path)) == (0, ["finished"] * 2), output
    for name, each in trials(tmp_path).items():
        assert [attempt["hardware"]["devices"] for attempt in attempts(each["dir"])] == [2]
        log = (each["dir"] / "training_log.csv").read_text().splitlines()
        assert [f"lr={row.split(',')[-1]}" for row in log[1:]] == [name]
