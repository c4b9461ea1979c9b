"""Train a captioner by teacher forcing, then caption the test images."""

import logging
import math
from typing import ClassVar

import numpy as np
from torch import Tensor

from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.fit import Fit, Refit
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.workloads.captioning.dataset import CaptionData
from trainshed.workloads.captioning.decoder import Captioner
from trainshed.workloads.captioning.results import conclude
from trainshed.workloads.captioning.scoring import CaptionScorer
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
        captions = task.scorer.write_captions(data.splits["test"], self.beam_size)
        name, training = job.config.model.name, self.fit.training
        return conclude(job.run, name, data, captions, task.scorer.perplexity, training, val_loss)


class CaptionTask(Task):
    """A sample is one caption, and it weighs as much as it has tokens."""

    monitors = Captioning.monitors

    def __init__(
        self, job: Job, network: Captioner, data: CaptionData, on_all_images: bool
    ) -> None:
        super().__init__(job)
        self.network, self.data = network, data
        train = data.splits["train"]
        network.standardise_on(self.scorer.features(train[:_IMAGES_TO_STANDARDISE_ON]))
        learnt = np.concatenate(list(data.splits.values())) if on_all_images else train
        self.captions = {
            "train": data.captions_of(learnt),
            "val": data.captions_of(data.splits["val"]),
        }

    def samples(self, split: Split) -> int:
        return len(self.captions[split])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        captions = self.captions[split][indices.numpy()]
        return self.scorer.loss(captions, self.data.image_of[captions])

    def validation_metrics(self) -> dict[str, float]:
        return {"val/perplexity": math.exp(min(self.validation_loss, 700))}

    @property
    def scorer(self) -> CaptionScorer:
        return CaptionScorer(
            self.network, self.data, self.device, 2 * self.job.hardware.micro_batch_size
        )
