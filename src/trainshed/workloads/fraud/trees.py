"""The second stage: XGBoost on the embeddings, and the two baselines that go without them.

It is plain code, without torch. The trees are saved every few rounds, so that a stop or a kill
loses little and changes nothing.
"""

import gzip
import logging
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import xgboost
import xxhash

from trainshed.contract.workload import Job
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.runs.stopping import Stopped
from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.workloads.fraud.features import Features, display_name
from trainshed.workloads.fraud.model import HISTORY, OURS, RAW, REASONS, Xgb
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.splits import downsample

logger = logging.getLogger(__name__)

FORMAT = 1
PATIENCE = 30  # rounds without a new best on validation
ROUNDS_PER_SAVE = 20
LEAST_ROWS = 200_000  # the fewest non-fraud rows that downsampling keeps
_ROWS_PER_PART = 20_000


class TreeInputs(NamedTuple):
    """What one booster sees of a row: the first `width` features, and then any embedding."""

    features: Features
    embed: Callable[[Ints], Floats] | None = None
    width: int | None = None  # None: all

    def matrix(
        self, rows: Ints, labels: Mask | None = None, weights: Floats | None = None
    ) -> xgboost.DMatrix:
        values = self.features.values[rows, : self.width]
        if self.embed:
            values = np.hstack([values, self.embed(rows)])
        categories = len(self.features.encoding.levels)
        types = ["c"] * categories + ["q"] * (values.shape[1] - categories)
        return xgboost.DMatrix(
            values, labels, weight=weights, feature_types=types, enable_categorical=True
        )


class TrainedNetwork(NamedTuple):
    """What the trees need of the first stage."""

    embed: Callable[[Ints], Floats]
    weights: bytes  # a run that is extended may find better ones, and then needs other trees
    steps: int  # the rounds are logged as the steps after these


class Boosting:
    """All three get the same rows and settings, so that they differ only in their columns.

    The trees learn from rows that the network learnt from too, and so could trust it too much.
    Two things hold that back: the network is the one of the best validation loss, and the number
    of rounds is chosen on validation rows, whose embeddings are as good as new rows' will be.
    """

    def __init__(
        self,
        config: Xgb,
        data: Transactions,
        network: Callable[[], TrainedNetwork],
        seed_for: Callable[[str], int],
    ) -> None:
        self._config, self._data, self._network, self._seed_for = config, data, network, seed_for
        self.scorers: dict[str, Scorer] = {}
        self.val_scores: dict[str, Floats] = {}

    def run(self, job: Job) -> None:
        if not job.ranks.is_head:
            return
        data, network, features = self._data, self._network(), self._data.features
        seed = self._seed_for("tree rows")
        rows, weights = downsample(data.splits.train, data.ledger, LEAST_ROWS, seed)
        everyone = {OURS: TreeInputs(features, network.embed)} | _baseline_inputs(features)
        for name, inputs in everyone.items():
            digest = xxhash.xxh3_64(" ".join(features.encoding.names).encode())
            if name == OURS:
                digest.update(network.weights)
            stamp = f"format {FORMAT}, inputs {digest.hexdigest()}"
            trees = Trees(job, self._config, name, stamp, self._seed_for("trees"))
            val = inputs.matrix(data.splits.val, data.ledger.fraud[data.splits.val])
            train = partial(inputs.matrix, rows, data.ledger.fraud[rows], weights)
            booster = trees.grow(train, val, network.steps if name == OURS else None)
            self.scorers[name], self.val_scores[name] = (
                Scorer(booster, inputs),
                booster.predict(val),
            )


@dataclass(frozen=True)
class Trees:
    """One booster of a run. Its checkpoint is UBJSON in gzip, whose checksum shows damage."""

    job: Job
    config: Xgb
    name: str
    stamp: str  # a checkpoint with another one is not continued
    seed: int

    def grow(
        self, make_train: Callable[[], xgboost.DMatrix], val: xgboost.DMatrix, log_from: int | None
    ) -> xgboost.Booster:
        """Continue to the end, and return the rounds up to the best. `log_from`: the first step."""
        if (booster := self._read()) and self._is_done(booster):
            return _best(booster)
        logger.info("Growing the trees of %s.", self.name)
        train = make_train()
        if booster:
            logger.info("Continuing %s from round %d.", self.name, booster.num_boosted_rounds())
        booster = xgboost.Booster(self._parameters(), [train, val], booster)
        booster.set_attr(stamp=self.stamp)
        while not self._is_done(booster):
            if self.job.stop.signum:
                raise Stopped(self.job.stop.signum)
            loss, rounds = self._round(booster, train, val), booster.num_boosted_rounds()
            if log_from is not None:
                self.job.log(log_from + rounds, {"xgb/val_loss": loss})
            if rounds % ROUNDS_PER_SAVE == 0 or self._is_done(booster):
                write_atomically(self._file, gzip.compress(booster.save_raw("ubj"), 1, mtime=0))
                booster.reset()  # a loaded booster draws other rows than one that has been running
        return _best(booster)

    def _round(
        self, booster: xgboost.Booster, train: xgboost.DMatrix, val: xgboost.DMatrix
    ) -> float:
        done = booster.num_boosted_rounds()
        booster.update(train, done)
        loss = float(booster.eval(val).rpartition(":")[2])
        if loss < float(booster.attr("best_loss") or math.inf):
            booster.set_attr(best_loss=repr(loss), best_rounds=str(done + 1))
        return loss

    def _parameters(self) -> dict[str, object]:
        return self.config.model_dump(exclude={"num_boost_round"}) | {
            "objective": "binary:logistic",
            "eval_metric": "logloss",
            "tree_method": "hist",
            "max_bin": 1024,  # frauds lie in the tails, which 256 quantiles lump together
            "subsample": 0.8,  # or parallel trees would all be the same
            "max_delta_step": 2,  # with rare frauds, a pure leaf's first Newton step is enormous
            "seed": self.seed,
            "seed_per_iteration": True,  # so a resumed round draws the same rows
            "nthread": self.job.hardware.threads,
        }

    def _is_done(self, booster: xgboost.Booster) -> bool:
        best = int(booster.attr("best_rounds") or 0)
        return booster.num_boosted_rounds() >= min(self.config.num_boost_round, best + PATIENCE)

    @property
    def _file(self) -> Path:
        return _checkpoint(self.job.run, self.name)

    def _read(self) -> xgboost.Booster | None:
        if not self._file.exists():
            return None
        try:
            booster = booster_from(gzip.decompress(self._file.read_bytes()))
        except (gzip.BadGzipFile, EOFError, zlib.error, UserError):
            logger.warning("%s is damaged, so its trees are grown again.", self._file.name)
            self._file.unlink()
            return None
        return booster if booster.attr("stamp") == self.stamp else None


def _checkpoint(run: RunDir, name: str) -> Path:
    return run.checkpoints / f"{name}.ubj.gz"


def stored_baselines(run: RunDir, features: Features) -> dict[str, "Scorer"]:
    """As a finished run grew them."""
    try:
        boosters = {
            name: booster_from(gzip.decompress(_checkpoint(run, name).read_bytes()))
            for name in (HISTORY, RAW)
        }
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(
            f"The trees of the baselines in {run.shown}/checkpoints cannot be read ({error}). "
            "Restore that folder."
        ) from None
    inputs = _baseline_inputs(features)
    return {name: Scorer(_best(booster), inputs[name]) for name, booster in boosters.items()}


def _baseline_inputs(features: Features) -> dict[str, TreeInputs]:
    return {HISTORY: TreeInputs(features), RAW: TreeInputs(features, width=features.encoding.own)}


def _best(booster: xgboost.Booster) -> xgboost.Booster:
    return booster[: int(booster.attr("best_rounds") or 1)]


def booster_from(content: bytes) -> xgboost.Booster:
    with suppress(xgboost.core.XGBoostError):
        if content:
            return xgboost.Booster(model_file=bytearray(content))
    raise UserError(f"xgboost {xgboost.__version__} cannot read this model's trees. Upgrade it.")


@dataclass(frozen=True)
class Scorer:
    """Trained trees, applied to transactions. Evaluation and `predict` share it."""

    booster: xgboost.Booster
    inputs: TreeInputs

    @property
    def names(self) -> list[str]:
        """A name for each column of the contributions."""
        return [*map(display_name, self.inputs.features.encoding.names), "graph"]

    def scores(self, rows: Ints) -> Floats:
        matrices = map(self.inputs.matrix, row_batches(rows))
        return np.concatenate([self.booster.predict(matrix) for matrix in matrices])

    def explain(self, rows: Ints) -> tuple[Floats, Floats]:
        """Scores, and what each feature adds to their log odds along the trees' paths (Saabas)."""
        matrix, tabular = self.inputs.matrix(rows), len(self.inputs.features.encoding.names)
        each = self.booster.predict(matrix, pred_contribs=True, approx_contribs=True)
        graph = each[:, tabular:-1].sum(axis=1, keepdims=True)  # the last column is the base
        return self.booster.predict(matrix), np.hstack([each[:, :tabular], graph])

    def with_reasons(self, rows: Ints) -> pl.DataFrame:
        scores, contributions = self.explain(rows)
        largest = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :REASONS]
        columns = {"score": pl.Series(scores, dtype=pl.Float64)}
        for number, places in enumerate(largest.T, 1):
            values = contributions[np.arange(len(rows)), places]
            columns[f"feature_{number}"] = pl.Series(self.names).gather(places)
            columns[f"contribution_{number}"] = pl.Series(values, dtype=pl.Float64)
        return pl.DataFrame(columns)


def row_batches(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _ROWS_PER_PART] for start in range(0, len(rows), _ROWS_PER_PART))
