"""Real processes and real signals."""

import fcntl
import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

import trainshed
from tests.support.training import (
    NO_MLFLOW,
    TINY,
    TOY,
    all_gone,
    assert_same_run,
    callback,
    checkpoint,
    command,
    finish,
    started,
    status,
    toy,
    wait_for,
)
from trainshed.cli.main import run


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def flag(tmp_path):
    return tmp_path / "flag"


def train(folder, *words):
    return ["train", *TOY, NO_MLFLOW, "epochs=3", f"run_dir={folder}", *words]


def test_ctrl_c_saves_the_step_and_prints_the_resume_command(folder, flag):
    words = train(folder, *callback("Pause", step=13, flag=flag))
    with started(*words, start_new_session=True) as process:
        wait_for(flag.exists, process)
        assert run(words) == 2  # a second process on a live run
        os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
        code, output = finish(process)
    assert code == 130
    assert "Stopped at step 13." in output
    assert output.endswith(f"trainshed resume {folder}\n")
    assert "Traceback" not in output
    assert (status(folder)["state"], checkpoint(folder)["trainshed"]["step"]) == ("stopped", 13)


def test_a_hung_worker_and_its_daemon_are_killed_and_reaped(folder, flag):
    with started(*train(folder, "launcher.grace=1", *callback("Hang", flag=flag))) as process:
        wait_for(flag.exists, process)
        worker, daemon = map(psutil.Process, map(int, flag.read_text().split()))
        process.terminate()
        assert finish(process)[0] == 143
    assert not worker.is_running()
    assert all_gone([daemon])
    assert status(folder)["state"] == "stopped"


def test_a_kill_during_a_write_loses_only_that_write(folder, tmp_path, capsys):
    words = train(folder, "checkpoint.every_steps=4", *callback("KillWhileWriting", step=8))
    assert command(*words)[0] == -signal.SIGKILL
    assert checkpoint(folder)["trainshed"]["step"] == 4
    assert run(["runs"]) == 0
    assert " lost " in capsys.readouterr().out
    assert status(folder)["state"] == "lost"
    toy(folder)
    toy(tmp_path / "reference")
    assert_same_run(folder, tmp_path / "reference")


def test_a_killed_worker_fails_the_run_with_a_reason(folder, flag):
    with started(*train(folder, *callback("Pause", step=2, flag=flag))) as process:
        wait_for(flag.exists, process)
        psutil.Process(process.pid).children()[0].kill()
        code, output = finish(process)
    assert (code, status(folder)["state"]) == (1, "failed")
    assert "The worker was killed" in output


def test_a_closed_pipe_does_not_end_the_run(folder):
    with started(*train(folder)) as process:
        process.stdout.close()
        process.stdout = None
        assert process.wait(300) == 0
    assert status(folder)["state"] == "finished"


def test_a_detached_run_is_looked_after_by_the_verbs(folder, flag, capfd):
    assert run(train(folder, "detach=true", *callback("Pause", step=13, flag=flag))) == 0
    try:
        wait_for(flag.exists)
        run(["runs"])
        assert " running " in capfd.readouterr().out
    finally:
        assert run(["stop", str(folder)]) == 0
    assert "Stopped at step 13" in capfd.readouterr().out
    assert status(folder)["exit_code"] == 143

    flag.unlink()
    assert run(["resume", str(folder), "detach=true"]) == 0
    assert run(["logs", "-f", str(folder)]) == 0
    output = capfd.readouterr().out
    assert [output.count(f"epoch {epoch}/3  train_loss") for epoch in (1, 2, 3)] == [1, 1, 1]
    assert status(folder)["state"] == "finished"


def test_python_api_with_a_callback_and_a_stop_event_from_a_thread(folder, flag):
    stop, states, runs = threading.Event(), [], []

    def on_status(status):
        states.append(status["state"])
        if flag.exists():
            stop.set()

    def train_in_thread():
        words = [*TINY, NO_MLFLOW, *callback("Pause", step=3, flag=flag)]
        runs.append(trainshed.train(*words, run_dir=folder, on_status=on_status, stop=stop))

    thread = threading.Thread(target=train_in_thread)
    thread.start()
    thread.join(300)
    assert [(r.dir, r.state, r.result) for r in runs] == [(folder, "stopped", None)]
    assert (states[0], states[-1]) == ("running", "stopped")

    done = trainshed.train("debug=fast", "~trainer.limit_val_batches", *TINY, run_dir=folder)
    assert done.result["training"]["steps"] == 5


def test_python_api_raises():
    with pytest.raises(ValueError, match="Did you mean epochs"):
        trainshed.train(epoch=3)
    with pytest.raises(RuntimeError, match="planted"):
        trainshed.train("debug=fast", *callback("Crash", step=1), {"data.context": 4})


def test_a_supervisor_that_falls_behind_still_finds_the_result(folder, flag):
    with started(*train(folder, *callback("Pause", step=1, flag=flag))) as process:
        wait_for(flag.exists, process)
        (worker,) = psutil.Process(process.pid).children()
        # A full pipe would hold up the worker, and on a slow machine its pulses fill a small one.
        with Path(f"/proc/{worker.pid}/fd/1").open("wb") as pipe:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
        process.send_signal(signal.SIGSTOP)  # as Ctrl-Z does
        flag.unlink()
        wait_for((folder / "result.json").exists)
        process.send_signal(signal.SIGCONT)
        assert finish(process)[0] == 0


def test_a_stop_before_training_keeps_the_run_and_its_log(folder):
    with started(*train(folder, "mlflow.enabled=true")) as process:
        wait_for(lambda: (folder / "train.log").exists(), process)
        process.terminate()
        assert finish(process)[0] == 143
    before = status(folder)
    assert toy(folder) == 0
    assert (status(folder)["id"], status(folder)["attempt"]) == (before["id"], 2)
    assert "attempt 1" in (folder / "train.log").read_text()
