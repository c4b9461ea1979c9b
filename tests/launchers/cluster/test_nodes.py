"""Whole runs, with nodes as network namespaces that have their own sshd and folders."""

import os
import re
import subprocess
import sys

import pytest
import torch

from tests.support.bar_files import save, walk
from tests.support.corpora import sentences, write_jsonl
from tests.support.mlflow import mirrored, steps
from tests.support.nodes import network
from tests.support.ranks import enter_run
from tests.support.training import (
    NO_MLFLOW,
    ROOT,
    TINY,
    TOY,
    checkpoint,
    command,
    result,
    started,
    status,
    toy,
    wait_for,
    weights,
)
from trainshed.launchers.cluster.on_node import AGENT
from trainshed.runs.directory import RunDir

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("quick_check")]

GATE = [f"python_path=[{ROOT}]", "callbacks.gate._target_=tests.launchers.cluster.gate.Gate"]
GATE += ["launcher.stall_timeout=null"]  # the gate is shut for as long as a test needs
LM = ["model=lm", "model.width=16", "model.layers=1", "model.heads=2", "data.context=16"]
PATIENCE = 900


@pytest.fixture
def lan(tmp_path):
    with network("abc", hidden=[tmp_path]) as lan:
        for machine in lan.machines.values():
            machine.boot()
        yield lan


def let_run(machine, until):
    gate = machine.home / "gate"
    gate.unlink() if until is None else gate.write_text(str(until))


def group(run):
    """The nodes of the latest group, as the log shows them."""
    log = (run / "train.log").read_text() if (run / "train.log").exists() else ""
    table = re.findall(r"first share\n((?:  .*\n)+)Phase 2", log)
    return "".join(row.split()[0] for row in table[-1].splitlines()) if table else ""


def await_step(run, step, process, key="step"):
    def is_there():
        return (run / "status.json").exists() and (status(run)[key] or 0) >= step

    wait_for(is_there, process, PATIENCE)


def end_of(process):
    output = process.communicate(timeout=PATIENCE)[0]
    return process.returncode, output


def no_agent_is_left(lan):
    return wait_for(lambda: not any(m.processes(AGENT) for m in lan.machines.values()), seconds=60)


def test_a_language_model_is_stopped_and_resumed_and_a_damaged_shard_is_sent_again(lan, tmp_path):
    run, inventory = tmp_path / "run", tmp_path / "nodes.yaml"
    inventory.write_text("a: {weight: 1}\nb: {weight: 3, workdir: other place, interface: eth-b}\n")
    text = write_jsonl(tmp_path / "text.jsonl", sentences(2000))
    words = [*LM, *GATE, f"data.path={text}", "data.vocabulary=280", "max_steps=20"]
    words += [*lan.words(inventory), "launcher.sync=local_sgd", "launcher.round_steps=5"]
    let_run(lan["a"], until=7)
    with started("train", *words, f"run_dir={run}", preexec_fn=lan.home.enter) as process:
        metrics = run / "metrics.jsonl"  # each round's end adds its figures
        wait_for(lambda: group(run) and "node/b" in metrics.read_text(), process, PATIENCE)
        (run / ".stop").touch()
        code, output = end_of(process)
    assert code == 143, output
    assert checkpoint(run)["trainshed"]["step"] == 10  # the round was finished first
    assert no_agent_is_left(lan)

    shard = min((lan["b"].home / "other place").glob("data/*/*train*.bin"))
    intact = shard.read_bytes()
    times = shard.stat()
    shard.write_bytes(intact[:-1] + bytes([intact[-1] ^ 1]))
    os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))
    inventory.unlink()
    let_run(lan["a"], until=None)
    with started("resume", run, preexec_fn=lan.home.enter) as process:
        code, output = end_of(process)
    assert code == 0, output
    assert f"damaged on b, and sent again: {shard.name}" in output
    assert shard.read_bytes() == intact
    cluster = result(run)["cluster"]
    a, b = cluster["distribute"]["nodes"].values()
    assert (a["shards"]["sent"], b["shards"]["sent"], b["shards"]["bytes"]) == (0, 1, len(intact))
    assert (a["interface"], b["address"]) == ("eth-a", lan["b"].address)
    assert [node["samples"] for node in cluster["train"]["nodes"].values()] == [80, 240]
    assert cluster["validate"]["mean"] == pytest.approx(result(run)["metrics"]["val/loss"])
    assert 0 < cluster["train"]["nodes"]["b"]["bytes_sent"] < lan["b"].bytes_sent()
    assert not list(lan.folder.rglob("text.jsonl"))
    (tracked,) = mirrored()
    assert steps(tracked, "node/b/utilisation") == [5, 10, 15, 20]


def test_a_run_survives_a_killed_node_and_a_cut_link_and_both_come_back(lan, tmp_path):
    run, head = tmp_path / "run", lan["a"]
    same = ["model.dropout=0", "epochs=5", "checkpoint.every_steps=4"]
    words = [*TOY, *GATE, *same, NO_MLFLOW, *lan.words([*"abc"]), "launcher.node_timeout=10"]
    let_run(head, until=6)
    with started("train", *words, f"run_dir={run}", preexec_fn=lan.home.enter) as process:
        await_step(run, 4, process, "checkpoint_step")
        events = [(lan["c"].switch_off, "ab"), (lan["c"].boot, "abc")]
        events += [(lan["b"].cut, "ac"), (lan["b"].mend, "abc")]
        for number, (event, nodes) in enumerate(events, 1):
            event()
            wait_for(lambda: group(run) == nodes, process, PATIENCE)  # noqa: B023
            let_run(head, until=8 * number + 6)
            await_step(run, 8 * number + 4, process, "checkpoint_step")
        let_run(head, until=None)
        code, output = end_of(process)
    assert code == 0, output
    assert "Going on without c" in output
    assert "Started the agent on c again" in output
    assert "Started the agent on b again" not in output  # it came back by itself
    assert "Traceback" not in output
    assert status(run)["attempt"] == 1
    assert no_agent_is_left(lan)

    toy(tmp_path / "one", *same)  # so no sample was lost, and none was used twice
    torch.testing.assert_close(weights(run), weights(tmp_path / "one"))
    nodes = result(run)["cluster"]["train"]["nodes"]
    assert sum(node["samples"] for node in nodes.values()) == 5 * 200


def test_a_forecaster_goes_on_from_home_when_the_head_dies(lan, tmp_path):
    run = tmp_path / "run"
    save(tmp_path / "bars.csv", walk(700))
    words = ["model=cfc", *TINY, *GATE, f"data.path={tmp_path}/bars.csv", "max_steps=6", NO_MLFLOW]
    words += [*lan.words([*"abc"]), "checkpoint.every_steps=3", "launcher.patience=1"]
    let_run(lan["a"], until=4)
    with started("train", *words, f"run_dir={run}", preexec_fn=lan.home.enter) as process:
        await_step(run, 3, process, "checkpoint_step")
        lan["a"].cut()  # first, so that the others are left waiting for it
        lan["a"].switch_off()
        assert end_of(process)[0] == 1
    (copy,) = lan["c"].home.rglob("bars.csv")
    copy.write_text(copy.read_text().replace("1", "2"))
    with started("resume", run, preexec_fn=lan.home.enter) as process:
        code, output = end_of(process)
    assert code == 0, output
    assert "Continuing from step 3" in output
    groups = result(run)["cluster"]["train"]["groups"]
    assert [(each["step"], "".join(each["shares"])) for each in groups] == [(0, "abc"), (3, "bc")]
    assert (run / "predictions.parquet").exists()
    assert not lan["b"].processes(AGENT)


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        (["a", "c"], "c cannot be reached"),
        (["a", {"host": "b", "interface": "eth9"}], "On b: It has no interface eth9.*eth-b"),
        ([{"host": "a", "address": "10.78.0.1"}, "b"], "On b: It cannot reach 10.78.0.1"),
    ],
)
def test_a_node_that_cannot_take_part_is_named_before_anything_trains(lan, tmp_path, nodes, named):
    lan["c"].switch_off()
    lan["a"].namespace.ip("addr add 10.78.0.1/24 dev eth-a")
    words = [*TOY, *lan.words(nodes), f"run_dir={tmp_path}/run"]
    code, output = command("train", *words, preexec_fn=lan.home.enter)
    assert code == 2, output
    assert re.search(named, output)
    assert not (tmp_path / "run").exists()


def test_unequal_nodes_on_a_shared_folder_as_slurm_starts_them(tmp_path):
    """The nodes have one process and two."""
    enter_run(RunDir(tmp_path / "run"), [*TOY, "model.dropout=0", "epochs=3"])
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 20000, "SLURM_NTASKS": 3, "SLURM_NNODES": 2}
    as_rank = [sys.executable, "-m", "trainshed.launchers.slurm.rank"]
    worker = [*as_rank, sys.executable, "-m", "trainshed.worker", tmp_path / "run"]
    with network("") as lan:
        ranks = []
        for rank, (node, local_rank) in enumerate([(0, 0), (1, 0), (1, 1)]):
            env = job | {"SLURM_PROCID": rank, "SLURM_NODEID": node, "SLURM_LOCALID": local_rank}
            env |= {"SLURMD_NODENAME": f"n{node}", "LOCAL_WORLD_SIZE": 1 + node}
            env = os.environ | {name: str(value) for name, value in env.items()}
            ranks.append(subprocess.Popen(lan.home.command(*worker), env=env))
        try:
            assert [rank.wait(PATIENCE) for rank in ranks] == [0, 0, 0]
        finally:
            for rank in ranks:
                rank.kill()
    nodes = result(tmp_path / "run")["cluster"]["distribute"]["nodes"]
    assert [(name, node["processes"]) for name, node in nodes.items()] == [("n0", 1), ("n1", 2)]
    toy(tmp_path / "one", "model.dropout=0")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "one"))
