"""Train a captioner by teacher forcing, then caption the test images."""

import logging
import math
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.feeding import send
from trainshed.engine.fit import Fit, Refit
from trainshed.engine.memory import in_parts
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.tables.arrays import Ints
from trainshed.workloads.captioning.dataset import PAD, CaptionData, Words
from trainshed.workloads.captioning.decoder import Captioner, beam_search
from trainshed.workloads.captioning.results import conclude
from trainshed.workloads.captioning.trained import save_model

logger = logging.getLogger(__name__)

_IMAGES_TO_STANDARDISE_ON = 512


class Captioning:
    monitors: ClassVar = {"val/perplexity": "min"}

    def __init__(
        self, network: type[Captioner], config: Captioner.Config, data: CaptionData, job: Job
    ) -> None:
        self.beam_size, self.data, self.job = config.beam_size, data, job

        def task(job: Job, on_all_images: bool = False) -> CaptionTask:
            return CaptionTask(job, network(config, data.sizes), data, on_all_images)

        self.fit = Fit(task)
        self.refit = Refit(lambda job: task(job, on_all_images=True), scored=self.fit)

    def stages(self) -> list[Stage]:
        return [self.fit, self.refit] if self.job.config.refit else [self.fit]

    def evaluate(self) -> Result:
        job, data, task = self.job, self.data, self.fit.task
        val_loss = task.state.best_loss
        assert job.config.model and val_loss is not None
        kept = self.refit.task if job.config.refit else task
        save_model(job, kept.network, self.beam_size, data)
        logger.info("Captioning the test images with the best epoch, %d.", task.state.best_epoch)
        captions = task.write_captions(data.splits["test"], self.beam_size)
        name, training = job.config.model.name, self.fit.training
        return conclude(job.run, name, data, captions, task.perplexity, training, val_loss)


class CaptionTask(Task):
    """A sample is one caption, and it weighs as much as it has tokens."""

    monitors = Captioning.monitors

    def __init__(
        self, job: Job, network: Captioner, data: CaptionData, on_all_images: bool
    ) -> None:
        super().__init__(job)
        self.network, self.data = network, data
        train = data.splits["train"]
        network.standardise_on(self._features(train[:_IMAGES_TO_STANDARDISE_ON]))
        learnt = np.concatenate(list(data.splits.values())) if on_all_images else train
        self.captions = {
            "train": data.captions_of(learnt),
            "val": data.captions_of(data.splits["val"]),
        }

    def samples(self, split: Split) -> int:
        return len(self.captions[split])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        captions = self.captions[split][indices.numpy()]
        return self._loss(captions, self.data.image_of[captions])

    def validation_metrics(self) -> dict[str, float]:
        return {"val/perplexity": math.exp(min(self.validation_loss, 700))}

    def _loss(self, captions: Ints, images: Ints) -> Loss:
        tokens = torch.from_numpy(self.data.tokens(captions))
        return cross_entropy(self.network, self._features(images), tokens)

    def _features(self, images: Ints) -> Tensor:
        return send(self.data.features(images), self.device)

    def perplexity(self, images: Ints, shown: Ints) -> float:
        """Of the captions of `images`, when the network sees `shown` in their places."""
        captions = self.data.captions_of(images)
        seen = shown[np.searchsorted(images, self.data.image_of[captions])]
        size = 2 * self.job.hardware.micro_batch_size
        losses = list(
            in_parts(lambda at: self._loss(captions[at], seen[at]), np.arange(len(seen)), size)
        )
        mean = sum(loss.total.item() for loss in losses) / sum(loss.weight for loss in losses)
        return math.exp(min(mean, 700))

    def write_captions(self, images: Ints, beam_size: int) -> list[Words]:
        def search(part: Ints) -> list[list[int]]:
            found = beam_search(self.network, self._features(part), beam_size, self.data.longest)
            return found.tokens.tolist()

        parts = in_parts(search, images, 2 * self.job.hardware.micro_batch_size)
        return [self.data.vocabulary.decode(tokens) for part in parts for tokens in part]


def cross_entropy(network: Captioner, features: Tensor, tokens: Tensor) -> Loss:
    """Summed over the words and ends. Padding never reaches the widest layer, the last.

    `tokens` is on the CPU, where finding the padding makes no one wait.
    """
    targets = tokens[:, 1:].flatten().numpy()
    real = np.flatnonzero(targets != PAD)
    seen, places, wanted = (
        send(each, features.device) for each in (tokens[:, :-1].numpy(), real, targets[real])
    )
    logits = network.logits(network(features, seen).flatten(0, 1).index_select(0, places))
    return Loss(F.cross_entropy(logits.float(), wanted, reduction="sum"), len(real))
