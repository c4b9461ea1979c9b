"""Training on several nodes goes in rounds. At the end of each the nodes meet.

There they average their models (under local SGD), compare their speeds, share the work out anew
and agree on a stop. A validation, an epoch's end and a checkpoint come only after a meeting.
"""

import signal
import time
from collections import ChainMap
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor, nn

from trainshed.distributed.members import ClusterState
from trainshed.distributed.traffic import bytes_sent
from trainshed.engine.checkpoints import Checkpointing
from trainshed.engine.ranks import TorchRanks
from trainshed.engine.task import Task
from trainshed.runs.nodes import Sync
from trainshed.runs.stopping import Stopped


class Averaging:
    """The end of a round of local SGD: one model from those that the nodes have trained apart.

    With `outer_lr=1` and no momentum it is the weighted mean of federated averaging. Otherwise the
    mean change is the gradient of an outer Nesterov step, as in DiLoCo (arXiv:2311.08105).
    Make it while all nodes have the same weights. `momentum` is updated in place.
    """

    def __init__(
        self, module: nn.Module, ranks: TorchRanks, sync: Sync, momentum: dict[str, Tensor]
    ) -> None:
        self.ranks, self.sync, self.momentum = ranks, sync, momentum
        self._trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        saved = module.state_dict().keys()
        buffers = {n: b for n, b in module.named_buffers() if n in saved and b.is_floating_point()}
        self._tensors: dict[str, Tensor] = self._trained | buffers
        self._starts = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}

    @torch.no_grad()
    def average(self, samples: int) -> None:
        """`samples`: how many this rank has learnt from since the last call."""
        # Changes are averaged, not values, so that a tensor that never changes keeps its bits.
        changes = {n: (self._starts[n] - t).mul_(samples) for n, t in self._tensors.items()}
        (total,) = self.ranks.sum_in_place(list(changes.values()), samples)
        for name, change in changes.items():
            change /= total or 1
            self._starts[name] -= self._outer(name, change) if name in self._trained else change
            self._tensors[name].copy_(self._starts[name])

    def _outer(self, name: str, gradient: Tensor) -> Tensor:
        if decay := self.sync.outer_momentum:
            before = self.momentum.get(name, torch.zeros(())).to(gradient.device)
            self.momentum[name] = decay * before + gradient
            gradient = gradient + decay * self.momentum[name]
        return self.sync.outer_lr * gradient


class Counters(NamedTuple):
    """The counters of one rank, or what a round added to them."""

    samples: float
    seconds: float
    waiting_seconds: float
    bytes_sent: float
    exchanges: float
    loss_sum: float
    loss_count: float

    @property
    def speed(self) -> float:
        return self.samples / max(self.seconds - self.waiting_seconds, 1e-9)


class Rounds(Checkpoint):
    def __init__(self, task: Task, cluster: ClusterState) -> None:
        self.task, self.cluster = task, cluster
        self.job, self.state, self.ranks = task.job, task.state, task.ranks
        self.stop_agreed = self.save_agreed = False
        self._met_at = self.state.step
        self._averaging: Averaging | None = None
        # The first speeds leave out the optimiser, so under ddp they are soon corrected.
        corrects = cluster.follows_speed and not cluster.node_group
        self._early = {self.state.step + steps for steps in (5, 10, 20)} if corrects else set()
        self._bytes_before = bytes_sent()  # so that handing out the first weights counts

    @property
    def just_met(self) -> bool:
        return self._met_at == self.state.step

    def on_train_start(self, *_: Any) -> None:
        if self.cluster.node_group:
            momentum = self.state.outer_momentum
            self._averaging = Averaging(self.task, self.ranks, self.cluster.sync, momentum)
        self._first_shares = self.cluster.shares
        self._start = self._read()._replace(bytes_sent=self._bytes_before)

    def on_train_epoch_start(self, *_: Any) -> None:
        state = self.state
        self._start = self._start._replace(loss_sum=state.loss_sum, loss_count=state.loss_count)

    def on_train_batch_end(self, *_: Any) -> None:
        step, every = self.state.step, self.job.config.checkpoint.every_steps
        called = not self._averaging and (self.cluster.meeting_called or step % every == 0)
        if called or step in self._early or step % self.cluster.sync.round_steps == 0:
            self._meet()

    def on_validation_start(self, *_: Any) -> None:
        self._meet()

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if not trainer.sanity_checking:  # its time is not training's
            self._start = self._read()._replace(bytes_sent=self._start.bytes_sent)

    def on_train_epoch_end(self, *_: Any) -> None:
        self._meet()

    def _read(self) -> Counters:
        waits, state = self.ranks.waits, self.state
        clocks = time.perf_counter(), waits.seconds, bytes_sent(), waits.count
        return Counters(self.task.updater.samples, *clocks, state.loss_sum, state.loss_count)

    def _meet(self) -> None:
        if self.just_met:
            return
        self._met_at, start = self.state.step, self._start
        if self._averaging:
            self._averaging.average(self.task.updater.samples - int(start.samples))
        else:  # unlike processors round the same step differently, and would drift apart
            self.ranks.copy_from_head(p.detach() for p in self.task.parameters() if p.requires_grad)
        now = self._read()
        mine = (after - before for after, before in zip(now, start, strict=True))
        table = self.ranks.gather(self.job.stop.signum, self.cluster.wants_meeting, *mine)
        self.stop_agreed, self.save_agreed = (any(row[i] for row in table) for i in (0, 1))
        counters = [Counters(*row[2:]) for row in table]
        if self._averaging:  # each node has seen only its own losses
            firsts = [counters[ranks[0]] for ranks in self.cluster.nodes.values()]
            self.state.loss_sum = start.loss_sum + sum(each.loss_sum for each in firsts)
            self.state.loss_count = start.loss_count + sum(each.loss_count for each in firsts)
        self._start = now._replace(loss_sum=self.state.loss_sum, loss_count=self.state.loss_count)
        self._record(counters)
        self._share_anew(counters)

    def _record(self, counters: list[Counters]) -> None:
        """The totals are part of the state, so they cover exactly the steps that were kept."""
        totals, logged = self.state.cluster, {}
        totals["rounds"] += 1
        totals["seconds"] += counters[0].seconds
        totals["exchanges"] += int(counters[0].exchanges)
        for name, ranks in self.cluster.nodes.items():
            summed = Counters(*map(sum, zip(*(counters[rank] for rank in ranks), strict=True)))
            node, seconds = totals["nodes"][name], summed.seconds / len(ranks)
            node["samples"] += int(summed.samples)
            node["bytes_sent"] += int(summed.bytes_sent)
            node["seconds"] += seconds
            node["waiting_seconds"] += summed.waiting_seconds / len(ranks)
            logged[f"node/{name}/samples_per_second"] = summed.samples / seconds
            logged[f"node/{name}/utilisation"] = 1 - summed.waiting_seconds / summed.seconds
        self.job.log(self.state.step, logged)

    def _share_anew(self, counters: list[Counters]) -> None:
        """Halfway to the speeds just seen. Shares settle where all ranks are busy equally long."""
        if self.cluster.follows_speed:
            # A rank that was too slow to get a sample is tried again, at its first speed.
            each = zip(self.cluster.shares, counters, self._first_shares, strict=True)
            self.cluster.shares = [(old + (now.speed or first)) / 2 for old, now, first in each]


class CheckpointingInRounds(Checkpointing):
    """Costs no exchange of its own: under ddp, a rank calls a meeting along with its gradients."""

    def __init__(self, rounds: Rounds) -> None:
        super().__init__(rounds.task)
        self.rounds, cluster = rounds, rounds.cluster
        self._node = cluster.members[self.job.ranks.rank].node
        # Under local SGD each node has its own optimiser. Saving them all costs traffic, and buys
        # an exact resume only where the shares are fixed.
        self._saves_nodes = bool(cluster.node_group) and not cluster.follows_speed

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        saved, self.state.node_optimizers = self.state.node_optimizers, {}
        if self._saves_nodes and self._node in saved:
            optimizer = trainer.optimizers[0]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved[self._node]})
        super().on_train_start(trainer)

    def on_train_batch_start(self, *_: Any) -> None:
        self.rounds.cluster.wants_meeting = bool(self.job.stop.signum) or super()._overdue()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.rounds.just_met:
            super().on_train_batch_end(trainer)

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if not trainer.should_stop:  # an early stop is first recorded, at the epoch's end
            self._stop_if_asked(trainer)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_asked(trainer)
        super().on_train_epoch_end(trainer)

    def on_validation_batch_end(self, *_: Any) -> None:
        """The nodes validate at their own pace, so a stop waits for the end."""

    def _overdue(self) -> bool:
        return self.rounds.save_agreed if self._saves_nodes else super()._overdue()

    def _save(self, trainer: Trainer) -> None:
        if self._saves_nodes:
            ranks = self.job.ranks
            speaks = ranks.rank == self.rounds.cluster.nodes[self._node][0] and not ranks.is_head
            own = {self._node: trainer.optimizers[0].state_dict()["state"]} if speaks else {}
            self.state.node_optimizers = dict(ChainMap(*ranks.to_head(own)))
        super()._save(trainer)
        self.state.node_optimizers = {}

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if self.rounds.stop_agreed:
            self._save(trainer)
            self.job.ranks.sum(0)  # a node that left sooner would have the head ended as it saves
            raise Stopped(self.job.stop.signum or signal.SIGTERM)
