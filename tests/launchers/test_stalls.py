"""A hung worker is restarted, with each launcher."""

import re
import shutil
import time

import psutil
import pytest
import torch

from tests.launchers.docker.conftest import client, engine, socket  # noqa: F401
from tests.support.mlflow import mirrored, steps
from tests.support.needs import require
from tests.support.nodes import network
from tests.support.stalls import stall
from tests.support.training import (
    NO_MLFLOW,
    TOY,
    assert_same_run,
    attempts,
    callback,
    command,
    finish,
    started,
    status,
    toy,
    wait_for,
    weights,
)

pytestmark = pytest.mark.usefixtures("quick_check")

PLAIN = ["model.dropout=0"]


def train(folder, *words, **options):
    return command("train", *TOY, NO_MLFLOW, "epochs=3", f"run_dir={folder}", *words, **options)


def stacks(folder):
    """By rank, the functions in its first stack in the log."""
    found = re.findall(r"Stack of (.*), most recent call first:\n((?:  .*\n)+)", log(folder))
    return {name: re.findall(r" in (\w+)", stack) for name, stack in reversed(found)}


def log(folder):
    return (folder / "train.log").read_text()


def test_a_hung_worker_is_restarted_and_ends_as_an_unbroken_run(tmp_path):
    folder, flag = tmp_path / "run", tmp_path / "flag"
    code, output = train(folder, *stall(step=13, flag=flag))
    assert code == 0, output
    assert re.search(r"no progress for \d+ s while training.*Restarting it", output)
    assert "Continuing from step 10" in output
    assert "pulse" not in output + log(folder).replace(str(tmp_path), "")
    assert stacks(folder)["rank 0"][:2] == ["sleep_for_ever", "on_train_batch_end"]
    assert not psutil.pid_exists(int(flag.read_text()))
    assert status(folder)["attempt"] == len(attempts(folder)) == 2
    toy(tmp_path / "reference")
    assert_same_run(folder, tmp_path / "reference")


@pytest.mark.service
def test_a_worker_that_always_hangs_fails_the_run(tmp_path):
    code, output = train(tmp_path, *stall(step=13), "launcher.stall_timeout=2")
    assert (code, status(tmp_path)["state"], status(tmp_path)["attempt"]) == (1, "failed", 3), (
        output
    )
    assert re.search(r"3 stalls in a row.*launcher.stall_timeout", status(tmp_path)["error"])
    assert log(tmp_path).count("in sleep_for_ever") == 3


@pytest.mark.service
def test_a_rank_that_spins_is_shown_beside_the_one_that_waits_for_it(tmp_path):
    folder, hang = (
        tmp_path / "run",
        stall(step=13, how="spin_for_ever", flag=tmp_path / "f", rank=1),
    )
    code, output = train(folder, "hardware.devices=2", "mlflow.enabled=true", *hang)
    assert code == 0, output
    assert stacks(folder)["rank 1"][0] == "spin_for_ever"
    assert "sum_in_place" in stacks(folder)["rank 0"]
    (tracked,) = mirrored()
    assert (tracked.info.status, steps(tracked, "val/loss")) == ("FINISHED", [10, 20, 30])


@pytest.mark.service
def test_ssh(sshd, tmp_path):
    code, output = train(tmp_path / "run", *sshd.words(), *stall(step=13, flag="~/flag"))
    assert code == 0, output
    assert stacks(tmp_path / "run")["rank 0"][0] == "sleep_for_ever"


@pytest.mark.service
def test_docker(engine, tmp_path):  # noqa: F811
    require(shutil.which("bwrap"), "no bubblewrap")
    engine.sandboxed, folder = True, tmp_path / "run"
    code, output = train(folder, "launcher=docker", *stall(step=13, flag=folder / "flag"))
    assert code == 0, output
    assert stacks(folder)["rank 0"][0] == "sleep_for_ever"
    assert not engine.containers


@pytest.mark.service
def test_slurm_on_two_nodes(slurm, tmp_path):
    words = ["launcher=slurm", "launcher.nodes=2", "launcher.partition=both", "hardware.threads=1"]
    folder = tmp_path / "run"
    code, output = train(folder, *words, *stall(step=13, flag=tmp_path / "flag", node="two"))
    assert code == 0, output
    assert stacks(folder)["rank 0 on two"][0] == "sleep_for_ever"
    assert "rank 0 on one" in stacks(folder)


@pytest.mark.service
def test_a_cluster_regroups_when_a_worker_freezes(tmp_path):
    folder, hang = tmp_path / "run", stall(step=13, how="freeze", flag="~/flag", node="b")
    with network("ab", hidden=[tmp_path]) as lan:
        for machine in lan.machines.values():
            machine.boot()
        code, output = train(folder, *PLAIN, *lan.words([*"ab"]), *hang, preexec_fn=lan.home.enter)
    assert code == 0, output
    assert "Continuing from step 10" in output and "Going on without" not in output
    assert "Stack of rank 0 on b, most recent call first:\n  It was stopped by" in log(folder)
    assert "sum_in_place" in stacks(folder)["rank 0 on a"]
    toy(tmp_path / "one", *PLAIN)
    torch.testing.assert_close(weights(folder), weights(tmp_path / "one"))


@pytest.mark.service
def test_a_machine_that_is_suspended_for_longer_than_the_limit_goes_on(tmp_path):
    folder, flag = tmp_path / "run", tmp_path / "flag"
    words = [*TOY, NO_MLFLOW, "launcher.stall_timeout=10", *callback("Pause", step=13, flag=flag)]
    with started("train", *words, "epochs=3", f"run_dir={folder}") as process:
        wait_for(flag.exists, process)
        everyone = [top := psutil.Process(process.pid), *top.children(recursive=True)]
        for each in everyone:
            each.suspend()
        time.sleep(15)
        for each in everyone:
            each.resume()
        time.sleep(1)  # so that the supervisor looks before the next step
        flag.unlink()
        code, output = finish(process)
    assert (code, status(folder)["attempt"]) == (0, 1), output
