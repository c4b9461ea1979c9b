"""The network and workload for toy.py. The network's config can plant faults."""

import torch
from torch import nn

from trainshed.config.parts import Settings
from trainshed.contract.result import Result
from trainshed.engine.fit import Fit
from trainshed.engine.task import Task
from trainshed.engine.update import Loss


class ToyNetwork(nn.Sequential):
    workload = "tests.support.toy_task.ToyWorkload"

    class Config(Settings):
        width: int
        dropout: float
        batch_norm: bool
        fits: int
        short_rank: int
        nan_steps: list[int]

    def __init__(self, config):
        norm = nn.BatchNorm1d(config.width) if config.batch_norm else nn.Identity()
        hidden = nn.Linear(3, config.width), norm, nn.Tanh(), nn.Dropout(config.dropout)
        super().__init__(*hidden, nn.Linear(config.width, 1))
        self.config = config


class ToyTask(Task):
    def __init__(self, job, network, table):
        super().__init__(job)
        self.network = network
        x, y = (torch.from_numpy(each).to(job.device) for each in (table.x, table.y))
        self.splits = {"train": (x[50:], y[50:]), "val": (x[:50], y[:50])}

    def samples(self, split):
        return len(self.splits[split][1])

    def loss(self, split, indices):
        faults = self.network.config
        x, y = (each[indices] for each in self.splits[split])
        if split == "train" and self.state.step + 1 in faults.nan_steps:
            x = x * torch.nan
        errors = self.network(x)[:, 0].float() - y
        if len(indices) > faults.fits and self.job.ranks.rank == faults.short_rank:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if split == "train":
            self.log("toy/spread", errors.detach().abs().max())
        return Loss(errors.square().sum(), len(indices))


class ToyWorkload:
    def __init__(self, network, config, table, job):
        self.fit = Fit(lambda job: ToyTask(job, network(config), table))

    def stages(self):
        return [self.fit]

    def evaluate(self):
        task = self.fit.task
        x, y = task.splits["val"]
        error = (task.network(x)[:, 0] - y).square().mean().item()
        metrics = {"val/loss": task.state.best_loss, "test/mse": error}
        baselines = {"zero": {"test/mse": y.square().mean().item()}}
        return Result(task.state.best_loss, metrics, baselines, "A toy.", self.fit.training)
