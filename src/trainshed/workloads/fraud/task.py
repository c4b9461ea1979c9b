"""The first stage: teach the graph network what a transaction's own features leave unexplained."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainshed.engine.feeding import send
from trainshed.engine.job import Job
from trainshed.engine.randomness import derive
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.fraud.graph import Graph
from trainshed.workloads.fraud.network import Embedder
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.splits import thinned

LEAST_AN_EPOCH = 60_000  # transactions that are no frauds


class GraphTask(Task):
    def __init__(self, job: Job, embedder: Embedder, graph: Graph, data: Transactions) -> None:
        super().__init__(job)
        self.embedder, self.graph, self.data = embedder, graph, data
        width, hidden = len(data.features.encoding.numeric), embedder.config.hidden_channels
        # Only for training: afterwards the trees do this part, and do it better.
        self.tabular = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        rate = data.ledger.fraud[data.splits.train].mean()
        self._prior = math.log(rate / (1 - rate))
        self._drawn: dict[int, tuple[Ints, Floats]] = {}

    def samples(self, split: Split) -> int:
        return len(self._rows(split)[0])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        rows, weights = (each[indices.numpy()] for each in self._rows(split))
        features, fraud = self.data.features, self.data.ledger.fraud[rows]
        scaled = features.encoding.scaled(features.values[rows], features.encoding.numeric)
        own, labels, weight = (
            send(np.asarray(each, np.float32), self.device) for each in (scaled, fraud, weights)
        )
        risk = self.embedder(self.graph.sample(rows, self.device, torch.float32))[:, 0]
        logits = self._prior + risk.float() + self.tabular(own)[:, 0].float()
        total = F.binary_cross_entropy_with_logits(logits, labels, weight, reduction="sum")
        return Loss(total, float(weights.sum()))

    def _rows(self, split: Split) -> tuple[Ints, Floats]:
        """Validation is whole. Training draws its ordinary transactions anew for each epoch."""
        splits, config = self.data.splits, self.job.config
        if split == "val":
            return splits.val, np.broadcast_to(np.float32(1), len(splits.val))
        epoch = 0 if config.trainer.get("overfit_batches") else self.state.epoch
        if epoch not in self._drawn:
            seed = derive(config.seed, "draw", epoch)
            self._drawn = {epoch: thinned(splits.train, self.data.ledger, LEAST_AN_EPOCH, seed)}
        return self._drawn[epoch]
