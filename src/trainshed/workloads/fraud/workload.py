"""The fraud workload: a graph network, trees on its embeddings, then the test split."""

import logging
import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.feeding import send
from trainshed.engine.fit import Fit
from trainshed.engine.memory import in_parts
from trainshed.engine.randomness import derive
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.tables.arrays import Floats, Ints
from trainshed.workloads.fraud.model import OURS, GnnXgboost
from trainshed.workloads.fraud.network import Embedder, Graph, embed
from trainshed.workloads.fraud.results import conclude
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.splits import dates_of, downsample
from trainshed.workloads.fraud.trained import save_model
from trainshed.workloads.fraud.trees import Boosting, TrainedNetwork
from trainshed.workloads.fraud.verdict import ModelScores, pr_auc

logger = logging.getLogger(__name__)

LEAST_PER_EPOCH = 60_000  # transactions that are no frauds


class GraphTask(Task):
    """The first stage: the network learns what a transaction's features leave unexplained."""

    monitors = ("val/pr_auc",)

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
        labels, weight = (
            send(np.asarray(each, np.float32), self.device)
            for each in (self.data.ledger.fraud[rows], weights)
        )
        logits = self._logits(rows)
        total = F.binary_cross_entropy_with_logits(logits, labels, weight, reduction="sum")
        return Loss(total, float(weights.sum()))

    def validation_metrics(self) -> dict[str, float]:
        """Of the network alone. The result's is that of the trees."""
        rows = self.data.splits.val
        logits = torch.cat(list(in_parts(self._logits, rows, self.updater.micro_batch_size)))
        scores = logits.nan_to_num().cpu().numpy()
        return {"val/pr_auc": pr_auc(self.data.ledger.fraud[rows], scores)}

    def _logits(self, rows: Ints) -> Tensor:
        features = self.data.features
        scaled = features.encoding.scaled(features.values[rows], features.encoding.numeric)
        own = send(np.asarray(scaled, np.float32), self.device)
        risk = self.embedder(self.graph.sample(rows, self.device, torch.float32))[:, 0]
        return self._prior + risk.float() + self.tabular(own)[:, 0].float()

    def _rows(self, split: Split) -> tuple[Ints, Floats]:
        """Validation is whole. Training draws its ordinary transactions anew for each epoch."""
        splits, config = self.data.splits, self.job.config
        if split == "val":
            return splits.val, np.broadcast_to(np.float32(1), len(splits.val))
        epoch = 0 if config.trainer.get("overfit_batches") else self.state.epoch
        if epoch not in self._drawn:
            seed = derive(config.seed, "draw", epoch)
            self._drawn = {epoch: downsample(splits.train, self.data.ledger, LEAST_PER_EPOCH, seed)}
        return self._drawn[epoch]


class Fraud:
    monitors = dict.fromkeys(GraphTask.monitors, "max")

    def __init__(self, _: type, config: GnnXgboost.Config, data: Transactions, job: Job) -> None:
        self.data, self.job = data, job
        if job.ranks.is_head and not data.preparation.synthetic:  # most were found by their names
            logger.info("Columns: %s.", data.preparation.columns.described())
        graph = Graph(data.ledger, data.features, config.gnn.n_hops, config.gnn.fan_out)
        dates = dates_of(data.ledger, data.splits, data.summary)
        self.fit = Fit(lambda job: GraphTask(job, Embedder(config.gnn), graph, data), dates)
        seed_for = partial(derive, job.config.seed)
        self.boosting = Boosting(config.xgb, data, self._trained_network, seed_for)

    def stages(self) -> list[Stage]:
        return [self.fit, self.boosting]

    def _trained_network(self) -> TrainedNetwork:
        task = self.fit.task
        weights = (each.cpu().numpy().tobytes() for each in task.embedder.state_dict().values())
        embedding = partial(embed, task.embedder, task.graph)
        return TrainedNetwork(embedding, b"".join(weights), task.state.step)

    def evaluate(self) -> Result:
        data, run, task = self.data, self.job.run, self.fit.task
        assert task.state.best_loss is not None
        logger.info("Scoring the test split, with the network of epoch %d.", task.state.best_epoch)
        scorers, val_fraud = self.boosting.scorers, data.ledger.fraud[data.splits.val]
        models = {
            name: ModelScores.of(scorers[name].scores(data.splits.test), val_fraud, val_scores)
            for name, val_scores in self.boosting.val_scores.items()
        }
        save_model(
            run, task.embedder, scorers[OURS].booster, data, models[OURS].threshold, task.state.seen
        )
        return conclude(run, data, models, scorers, self.fit.training, task.state.best_loss)
