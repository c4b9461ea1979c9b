"""Which addresses the processes of a run listen on, with each launcher."""

import shutil

import psutil
import pytest

from tests.launchers.docker.conftest import client, engine, socket  # noqa: F401
from tests.support.needs import require
from tests.support.nodes import network
from tests.support.sockets import listening, working_on
from tests.support.training import NO_MLFLOW, TOY, callback, finish, started, wait_for
from trainshed.launchers.cluster.on_node import AGENT

LOOPBACK = {"127.0.0.1"}  # gloo's own socket, which also shows that the list is not empty
TWO = ["hardware=cpu", "hardware.devices=2"]


def addresses_while_training(tmp_path, words, processes, flag=None, **options):
    folder, flag = tmp_path / "run", flag or tmp_path / "flag"
    words = [*TOY, NO_MLFLOW, "epochs=1", *words, *callback("Pause", step=2, flag=flag)]
    with started("train", *words, f"run_dir={folder}", **options) as process:
        wait_for(flag.exists, process, seconds=900)
        found = processes(psutil.Process(process.pid))
        flag.unlink()
        code, output = finish(process)
    assert code == 0, output
    assert "master_addr" not in output
    return found


def of_tree(top):
    return listening([top, *top.children(recursive=True)])


def test_one_machine_keeps_to_loopback_whatever_the_shell_names(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    assert addresses_while_training(tmp_path, TWO, of_tree) == LOOPBACK


@pytest.mark.service
def test_one_process_listens_on_nothing(tmp_path):
    assert addresses_while_training(tmp_path, ["mlflow.enabled=true"], of_tree) == set()


@pytest.mark.service
def test_ssh(sshd, tmp_path, quick_check):
    words = [*TWO, *sshd.words()]
    assert addresses_while_training(tmp_path, words, lambda _: listening(sshd.a.jobs())) == LOOPBACK


@pytest.mark.service
def test_docker(engine, tmp_path):  # noqa: F811
    require(shutil.which("bwrap"), "no bubblewrap")
    engine.sandboxed = True

    def inside(_):
        return listening(engine.runs[0].processes())

    words, flag = [*TWO, "launcher=docker"], tmp_path / "run" / "flag"
    assert addresses_while_training(tmp_path, words, inside, flag) == LOOPBACK


@pytest.mark.service
@pytest.mark.parametrize("words", [TWO, ["launcher.nodes=2", "launcher.partition=both"]])
def test_slurm(slurm, tmp_path, words, quick_check):
    """Its nodes have the address 127.0.0.1. srun's own sockets are Slurm's to configure."""

    def in_job(_):
        return listening(each for each in working_on(tmp_path / "run") if each.name() != "srun")

    words = ["launcher=slurm", "hardware.threads=1", *words]
    assert addresses_while_training(tmp_path, words, in_job) == LOOPBACK


@pytest.mark.service
def test_each_node_of_a_cluster_listens_on_its_own_address_alone(tmp_path, quick_check):
    with network("ab") as lan:
        for machine in lan.machines.values():
            machine.boot()

        def by_node(_):
            found = {}
            for name, machine in lan.machines.items():
                (agent,) = machine.processes(AGENT)
                found[name] = of_tree(agent.parent() if name == "a" else agent)
            return found

        words = lan.words(["a", {"host": "b", "devices": 2}])
        found = addresses_while_training(tmp_path, words, by_node, preexec_fn=lan.home.enter)
        assert found == {name: {machine.address} for name, machine in lan.machines.items()}
