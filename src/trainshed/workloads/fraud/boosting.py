"""The second stage: XGBoost on the embeddings, and the two baselines that go without them."""

import logging

import numpy as np
import xgboost
import xxhash

from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.engine.randomness import derive
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.fraud.model import Xgb
from trainshed.workloads.fraud.network import embed
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.splits import thinned
from trainshed.workloads.fraud.task import GraphTask
from trainshed.workloads.fraud.trees import Trees, matrix
from trainshed.workloads.fraud.verdict import HISTORY, OURS, RAW

logger = logging.getLogger(__name__)

LEAST_ROWS = 200_000  # that are no frauds


class Boosting:
    """All three get the same rows and settings, so that they differ only in their columns.

    The trees learn from rows that the network learnt from too, and so could trust it too much.
    Two things hold that back: the network is the one of the best validation loss, and the number
    of rounds is chosen on validation rows, whose embeddings are as good as new rows' will be.
    """

    def __init__(self, config: Xgb, data: Transactions, fit: Fit[GraphTask]) -> None:
        self.config, self.data, self.fit = config, data, fit
        self.boosters: dict[str, xgboost.Booster] = {}
        self._validation: dict[str, xgboost.DMatrix] = {}

    def run(self, job: Job) -> None:
        if not job.ranks.is_head:  # the others are done
            return
        data, state = self.data, self.fit.task.state
        seed = derive(job.config.seed, "tree rows")
        rows, weights = thinned(data.splits.train, data.ledger, LEAST_ROWS, seed)
        for name in (OURS, HISTORY, RAW):
            trees = Trees(job, self.config, name, self._inputs(name))
            if (booster := trees.finished()) is None:
                logger.info("Growing the trees of %s.", name)
                train = self._matrix(name, rows, weights)
                booster = trees.grow(
                    train, self.validation(name), state.step if name == OURS else None
                )
            self.boosters[name] = booster

    def validation(self, name: str) -> xgboost.DMatrix:
        if name not in self._validation:
            self._validation[name] = self._matrix(name, self.data.splits.val)
        return self._validation[name]

    def scores(self, name: str, rows: Ints) -> Floats:
        return self.boosters[name].predict(self._matrix(name, rows))

    def _matrix(self, name: str, rows: Ints, weights: Floats | None = None) -> xgboost.DMatrix:
        task, features = self.fit.task, self.data.features
        values = features.values[rows, : features.encoding.own if name == RAW else None]
        if name == OURS:
            values = np.hstack([values, embed(task.embedder, task.graph, rows)])
        return matrix(values, len(features.encoding.levels), self.data.ledger.fraud[rows], weights)

    def _inputs(self, name: str) -> str:
        """A run that is extended may find a better network, and then needs other trees."""
        digest = xxhash.xxh3_64(" ".join(self.data.features.encoding.names).encode())
        for weights in self.fit.task.embedder.state_dict().values() if name == OURS else ():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()
