"""Training a captioner by teacher forcing: a sample is one caption, and it weighs its tokens."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainshed.engine.feeding import send
from trainshed.engine.job import Job
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss, Updater
from trainshed.workloads.captioning.beam import search
from trainshed.workloads.captioning.dataset import Dataset, Ints, Words
from trainshed.workloads.captioning.decoder import Captioner
from trainshed.workloads.captioning.words import PAD

T = TypeVar("T")
_IMAGES_TO_STANDARDISE_ON = 512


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


class CaptionTask(Task):
    def __init__(
        self, job: Job, network: Captioner, data: Dataset, on_all_images: bool = False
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

    def _loss(self, captions: Ints, images: Ints) -> Loss:
        tokens = torch.from_numpy(self.data.tokens(captions))
        return cross_entropy(self.network, self._features(images), tokens)

    def _features(self, images: Ints) -> Tensor:
        return send(self.data.features(images), self.device)

    def perplexity(self, images: Ints, shown: Ints) -> float:
        """Of the captions of `images`, when the network sees `shown` in their places."""
        captions = self.data.captions_of(images)
        seen = shown[np.searchsorted(images, self.data.image_of[captions])]
        losses = list(
            self._in_parts(lambda part: self._loss(captions[part], seen[part]), len(seen))
        )
        mean = sum(loss.total.item() for loss in losses) / sum(loss.weight for loss in losses)
        return math.exp(min(mean, 700))

    def describe(self, images: Ints, beam_size: int) -> list[Words]:
        def of(part: Ints) -> list[list[int]]:
            features = self._features(images[part])
            return search(self.network, features, beam_size, self.data.longest).tokens.tolist()

        parts = self._in_parts(of, len(images))
        return [self.data.vocabulary.decode(tokens) for part in parts for tokens in part]

    def _in_parts(self, function: Callable[[Ints], T], count: int) -> Iterator[T]:
        """In full precision, as the saved model works; parts shrink if memory runs out."""
        hardware = self.job.hardware.model_copy(update={"precision": "32-true"})
        job = replace(self.job, hardware=hardware)
        updater = Updater(job, self.state, self, 2 * hardware.micro_batch_size)
        return updater.each_part(lambda part: function(part.numpy()), torch.arange(count))
