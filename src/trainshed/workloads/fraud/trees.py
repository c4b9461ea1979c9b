"""XGBoost, saved every few rounds, so that a stop or a kill loses little and changes nothing."""

import gzip
import logging
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xgboost

from trainshed.engine.job import Job
from trainshed.engine.randomness import derive
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.market.timeline import Floats
from trainshed.runs.stopping import Stopped
from trainshed.workloads.fraud.model import Xgb

logger = logging.getLogger(__name__)

FORMAT = 1
PATIENCE = 30  # rounds without a new best on validation
ROUNDS_A_SAVE = 20


@dataclass(frozen=True)
class Trees:
    """One booster of a run. Its checkpoint is UBJSON in gzip, whose checksum shows damage."""

    job: Job
    config: Xgb
    name: str
    inputs: str  # a digest; a checkpoint of other inputs is not continued

    def finished(self) -> xgboost.Booster | None:
        booster = self._read()
        return _best(booster) if booster and self._is_done(booster) else None

    def grow(
        self, train: xgboost.DMatrix, val: xgboost.DMatrix, log_from: int | None
    ) -> xgboost.Booster:
        """Continue to the end, and return the rounds up to the best. `log_from` is a step."""
        if booster := self._read():
            logger.info("Continuing %s from round %d.", self.name, booster.num_boosted_rounds())
        booster = xgboost.Booster(self._parameters(), [train, val], booster)
        booster.set_attr(stamp=self._stamp)
        while not self._is_done(booster):
            if self.job.stop.signum:
                raise Stopped(self.job.stop.signum)
            loss, rounds = self._round(booster, train, val), booster.num_boosted_rounds()
            if log_from is not None:
                self.job.log(log_from + rounds, {"xgb/val_loss": loss})
            if rounds % ROUNDS_A_SAVE == 0 or self._is_done(booster):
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
            "seed": derive(self.job.config.seed, "trees"),
            "seed_per_iteration": True,  # so a resumed round draws the same rows
            "nthread": self.job.hardware.threads,
        }

    def _is_done(self, booster: xgboost.Booster) -> bool:
        best = int(booster.attr("best_rounds") or 0)
        return booster.num_boosted_rounds() >= min(self.config.num_boost_round, best + PATIENCE)

    @property
    def _file(self) -> Path:
        return self.job.run.checkpoints / f"{self.name}.ubj.gz"

    @property
    def _stamp(self) -> str:
        return f"format {FORMAT}, inputs {self.inputs}"

    def _read(self) -> xgboost.Booster | None:
        if not self._file.exists():
            return None
        try:
            booster = booster_from(gzip.decompress(self._file.read_bytes()))
        except (gzip.BadGzipFile, EOFError, zlib.error, UserError):
            logger.warning("%s is damaged, so its trees are grown again.", self._file.name)
            self._file.unlink()
            return None
        return booster if booster.attr("stamp") == self._stamp else None


def _best(booster: xgboost.Booster) -> xgboost.Booster:
    return booster[: int(booster.attr("best_rounds") or 1)]


def booster_from(content: bytes) -> xgboost.Booster:
    with suppress(xgboost.core.XGBoostError):
        if content:
            return xgboost.Booster(model_file=bytearray(content))
    raise UserError(f"xgboost {xgboost.__version__} cannot read this model's trees. Upgrade it.")


def matrix(
    values: Floats, categories: int, labels: np.ndarray | None = None, weights: Floats | None = None
) -> xgboost.DMatrix:
    """The first `categories` columns hold codes."""
    types = ["c"] * categories + ["q"] * (values.shape[1] - categories)
    return xgboost.DMatrix(
        values, labels, weight=weights, feature_types=types, enable_categorical=True
    )
