"""Captions that take no training: one for all images, or that of the most similar image."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trainshed.workloads.captioning.dataset import CaptionData, Ints, Words

_CHUNK = 256


def most_common(data: CaptionData) -> Words:
    """The caption of the most training images. Among equals, which is usual, the most typical."""
    captions = [data.words[image] for image in data.splits["train"]]
    counts = Counter(words for each in captions for words in dict.fromkeys(map(tuple, each)))
    most = max(counts.values())
    tied = [list(words) for words, count in counts.items() if count == most]
    return _most_typical(tied, [words for each in captions for words in each])


def nearest(data: CaptionData, images: Ints) -> list[Words]:
    """The most typical caption of the training image whose mean features are nearest by cosine."""
    train = data.splits["train"]
    known = _means(data, train)
    centre = known.mean(axis=0)
    known -= centre
    known /= np.maximum(np.linalg.norm(known, axis=1, keepdims=True), 1e-12)
    found = np.concatenate(
        [((_means(data, part) - centre) @ known.T).argmax(axis=1) for part in _parts(images)]
    )
    return [_most_typical(data.words[image], data.words[image]) for image in train[found]]


def _parts(images: Ints) -> list[Ints]:
    return np.split(images, range(_CHUNK, len(images), _CHUNK))


def _means(data: CaptionData, images: Ints) -> NDArray[np.float32]:
    means = [data.features(part).mean(axis=1, dtype=np.float32) for part in _parts(images)]
    return np.concatenate(means)


def _most_typical(candidates: Sequence[Words], among: Sequence[Words]) -> Words:
    """The one whose words and pairs of words most captions share, for its length.

    Brevity is no merit, as in BLEU: a short caption counts as one of the usual length.
    """
    counts = Counter(gram for words in among for gram in _grams(words))
    usual = sum(map(len, among)) / len(among)
    return max(
        candidates,
        key=lambda words: (
            sum(math.log(counts[gram]) for gram in _grams(words)) / max(len(words), usual)
        ),
    )


def _grams(words: Words) -> list[str | tuple[str, str]]:
    return list(dict.fromkeys([*words, *pairwise(words)]))
