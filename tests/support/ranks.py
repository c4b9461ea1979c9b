"""The workers of one machine, or of a cluster on loopback, each node with its own folder.

They are forked from one process that has imported Lightning, since a start costs seconds.
"""

import multiprocessing
import os
import shutil
import socket
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from lightning.pytorch import Callback
from torch.distributed import distributed_c10d

from tests.support.training import NO_MLFLOW, TOY
from trainshed.cli.train import _composer, parse_flags
from trainshed.config.overrides import write
from trainshed.distributed import phases, rounds
from trainshed.engine import ranks
from trainshed.hardware.choice import ONE_MACHINE
from trainshed.launchers.plan import make_plan
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Said
from trainshed.runs.nodes import Node, Sync, this_node
from trainshed.runs.stopping import StopRequest
from trainshed.supervisor.record import record_attempt
from trainshed.worker.outcome import outcome_of
from trainshed.worker.work import work

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["trainshed.engine.fit", __name__, "trainshed.report.page"])


@dataclass
class Peer:
    name: str
    weight: float | None = None
    processes: int = 1
    words: list[str] = field(default_factory=list)  # overrides for this node alone


def train_on(peers, folder, *words, model=TOY, **sync):
    """The first peer is the head, and gets the last ranks. Returns how each rank ended, and the
    head's output. The head's run is `folder`, and the others' lie beside it."""
    places = []
    for peer in peers:
        is_head = peer is peers[0]
        run = RunDir(folder if is_head else folder.with_name(f"{folder.name}-{peer.name}"))
        if not is_head:
            shutil.rmtree(run.path, ignore_errors=True)
        enter_run(run, [*model, NO_MLFLOW, *words, *peer.words])
        node = Node(name=peer.name, head=is_head, weight=peer.weight, sync=Sync(**sync))
        env = node.environment() | {"LOCAL_WORLD_SIZE": peer.processes}
        places[:0] = [(run, env | {"LOCAL_RANK": rank}) for rank in range(peer.processes)]
    shared = dict(os.environ, MASTER_ADDR="127.0.0.1", MASTER_PORT=_free_port())
    shared |= {"WORLD_SIZE": len(places), "GLOO_SOCKET_IFNAME": "lo"}
    return _fork(places, shared)


def train_ranks(folder, *words, model=TOY, devices=2):
    """Ranks on one machine, as torchrun starts them, but without a supervisor. All must finish."""
    enter_run(run := RunDir(folder), [*model, NO_MLFLOW, f"hardware.devices={devices}", *words])
    places = [(run, {"LOCAL_RANK": rank}) for rank in range(devices)]
    shared = os.environ | ONE_MACHINE | dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], devices)
    with tempfile.TemporaryDirectory() as private:
        endings, said = _fork(places, shared | {"TORCHELASTIC_ERROR_FILE": f"{private}/0/error"})
    assert [each.exit_code for each in endings] == [0] * devices, (endings, said)


def _fork(places, shared):
    tasks = [(run, shared | env | {"RANK": rank}) for rank, (run, env) in enumerate(places)]
    with FORKS.Pool(len(tasks), maxtasksperchild=1) as pool:
        reports = pool.starmap_async(_work, tasks, chunksize=1).get(timeout=300)
    return [ended for ended, _ in reports], "".join(said for _, said in reports)


def enter_run(run, words):
    flags = parse_flags([*words, f"run_dir={write(run.path)}"])
    config = _composer(flags, trains=True).config(flags.overrides)
    run.path.mkdir(parents=True, exist_ok=True)
    record_attempt(run, config, make_plan(config, run).hardware, None)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _work(run, env):
    os.environ.update({name: str(value) for name, value in env.items()})
    phases.SECONDS_TO_MEASURE = 0.01
    events = []
    ended = outcome_of(lambda: work(run, events.append, StopRequest()), events.append)
    return ended, "".join(f"{event.text}\n" for event in events if isinstance(event, Said))


class Seen(Callback):
    """Each rank lists the samples that it learns from, as `epoch index` lines in its own file."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def on_train_start(self, trainer, task):
        loss = task.loss
        self.indices = set()  # of this step, which is done again if a rank runs out of memory

        def noted(split, indices):
            self.indices.update(indices.tolist() if split == "train" else ())
            return loss(split, indices)

        task.loss = noted

    def on_train_batch_end(self, trainer, task, *_):
        with (self.folder / f"{this_node().name}-{trainer.local_rank}.seen").open("a") as file:
            file.writelines(f"{task.state.epoch} {index}\n" for index in self.indices)
        self.indices.clear()


class Drift(Callback):
    """This rank's optimiser takes a slightly different step."""

    def on_train_batch_end(self, trainer, task, *_):
        for parameter in task.parameters():
            parameter.data += 1e-3


class Clock(Callback):
    """The engine's clock moves only as this rank takes samples, by `cost` seconds for each."""

    def __init__(self, cost):
        self.cost, self.now = cost, 0.0

    def perf_counter(self):
        return self.now

    def on_fit_start(self, trainer, task):
        rounds.time = ranks.time = self
        task.job.ranks.cluster.shares = [1.0] * task.job.ranks.size

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        self.now += self.cost * len(task.job.ranks.share(batch))


class NoPickles(Callback):
    """From the check of the config on, torch's exchanges of pickled objects fail in this rank."""

    def __init__(self):
        def refuse(*_, **__):
            raise AssertionError("a pickle was about to travel")

        distributed_c10d._object_to_tensor = distributed_c10d._tensor_to_object = refuse

    def on_train_end(self, trainer, task):
        ranks = task.job.ranks
        assert trainer.strategy.broadcast({"from": ranks.rank}, src=1) == {"from": 1}
        assert ranks.to_head(b"x" * 9 * ranks.rank) == ([b"", b"x" * 9] if ranks.is_head else [])
