"""Captions as words, words as numbers, and the prepared data that a captioner trains on."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from trainshed.tables.arrays import Ints
from trainshed.workloads.captioning.backbones import Backbone
from trainshed.workloads.captioning.features import Features
from trainshed.workloads.captioning.images import SPLITS, CaptionedImage, Split

Words = list[str]
PAD, START, END, UNKNOWN = range(4)
_MARKERS = ("<pad>", "<start>", "<end>", "<unknown>")

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}--\p{P}]"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]"
_JOINT = r"(?:['\-\u200c\u200d]|(?<=\d)[.,:](?=\d))"
_WORD = rf"[{_UNSPACED}\p{{So}}]\p{{M}}*|{_LETTER}+(?:{_JOINT}{_LETTER}+)*"


@cache
def _compiled(pattern: str) -> Any:
    import regex  # `re` knows no scripts, and cuts Hindi words at their vowels

    return regex.compile(pattern, regex.VERSION1)


def words_of(caption: str) -> list[str]:
    """In lower case and without punctuation, as captions are usually scored."""
    text = unicodedata.normalize("NFC", caption).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return _compiled(_WORD).findall(text.lower())


def sentence_of(words: Sequence[str]) -> str:
    return _compiled(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})").sub("", " ".join(words))


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._all = [*_MARKERS, *words]
        self._numbers = {word: number for number, word in enumerate(self._all)}

    @classmethod
    def of(cls, captions: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self._all)

    def encode(self, words: Sequence[str]) -> list[int]:
        return [START, *(self._numbers.get(word, UNKNOWN) for word in words), END]

    def decode(self, numbers: Iterable[int]) -> list[str]:
        return [self._all[number] for number in numbers if number > UNKNOWN]


class CaptionerSizes(NamedTuple):
    words: int  # with the markers
    regions: int
    features: int


@dataclass(frozen=True)
class DataOutline:
    """All that a dry run learns: it computes no features."""

    fingerprint: str
    summary: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class CaptionData(DataOutline):
    entries: list[CaptionedImage]
    words: list[list[Words]]  # of each caption of each image, in full
    groups: Ints  # copies of one picture share a label
    splits: dict[Split, Ints]
    vocabulary: Vocabulary
    longest: int  # words; longer captions are cut for the loss, and never written
    stored: Features  # a mapped file
    rows: Ints  # each image's row in it
    backbone: Backbone | None  # None with ready-made features
    synthetic: bool

    @property
    def sizes(self) -> CaptionerSizes:
        return CaptionerSizes(len(self.vocabulary), *self.stored.shape[1:])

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
