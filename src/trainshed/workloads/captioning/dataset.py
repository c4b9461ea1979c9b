"""Images as features and captions as numbers, ready to train on."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.workloads.captioning.backbones import Backbone, Features
from trainshed.workloads.captioning.collection import SPLITS, Entry, Split
from trainshed.workloads.captioning.words import PAD, Vocabulary

Ints = NDArray[np.int64]
Words = list[str]


@dataclass(frozen=True)
class Outline:
    """All that a dry run learns: it computes no features."""

    fingerprint: str
    summary: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Dataset(Outline):
    entries: list[Entry]
    words: list[list[Words]]  # of each caption of each image, in full
    groups: Ints  # copies of one picture share a label
    splits: dict[Split, Ints]
    vocabulary: Vocabulary
    longest: int  # words; longer captions are cut for the loss, and none is written
    stored: Features  # a mapped file
    rows: Ints  # each image's row in it
    backbone: Backbone | None  # None with ready-made features
    synthetic: bool

    @property
    def scored_on(self) -> str:
        """Losses compare across backbones, but not across vocabularies."""
        held_out = [self.words[image] for split in SPLITS[1:] for image in self.splits[split]]
        facts = json.dumps([held_out, self.vocabulary.words, self.longest])
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    def features(self, images: Ints) -> Features:
        """[images, regions, width]"""
        return self.stored[self.rows[images]]

    def captions_of(self, images: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.image_of, images))

    @cached_property
    def image_of(self) -> Ints:
        """For each caption."""
        return np.arange(len(self.words)).repeat([len(captions) for captions in self.words])

    def tokens(self, captions: Ints) -> Ints:
        """[captions, length]: the start, the words and the end, padded to the longest."""
        rows = [self.vocabulary.encode(self._flat[each][: self.longest]) for each in captions]
        padded = np.full((len(rows), max(map(len, rows))), PAD)
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row
        return padded

    @cached_property
    def _flat(self) -> list[Words]:
        return [words for captions in self.words for words in captions]
