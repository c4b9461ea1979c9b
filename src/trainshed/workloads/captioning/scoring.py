"""A captioner applied to prepared images: its loss, its perplexity and its captions."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainshed.engine.feeding import send
from trainshed.engine.memory import in_parts
from trainshed.engine.update import Loss
from trainshed.tables.arrays import Ints
from trainshed.workloads.captioning.dataset import PAD, CaptionData, Words
from trainshed.workloads.captioning.decoder import Captioner, beam_search


@dataclass(frozen=True)
class CaptionScorer:
    network: Captioner
    data: CaptionData
    device: torch.device
    at_once: int  # captions or images in one pass without gradients

    def features(self, images: Ints) -> Tensor:
        return send(self.data.features(images), self.device)

    def loss(self, captions: Ints, images: Ints) -> Loss:
        tokens = torch.from_numpy(self.data.tokens(captions))
        return cross_entropy(self.network, self.features(images), tokens)

    def perplexity(self, images: Ints, shown: Ints) -> float:
        """Of the captions of `images`, when the network sees `shown` in their places."""
        captions = self.data.captions_of(images)
        seen, places = (
            shown[np.searchsorted(images, self.data.image_of[captions])],
            np.arange(len(captions)),
        )
        losses = list(in_parts(lambda at: self.loss(captions[at], seen[at]), places, self.at_once))
        mean = sum(loss.total.item() for loss in losses) / sum(loss.weight for loss in losses)
        return math.exp(min(mean, 700))

    def write_captions(self, images: Ints, beam_size: int) -> list[Words]:
        def search(part: Ints) -> list[list[int]]:
            found = beam_search(self.network, self.features(part), beam_size, self.data.longest)
            return found.tokens.tolist()

        parts = in_parts(search, images, self.at_once)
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
