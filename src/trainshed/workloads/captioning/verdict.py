"""Baselines that take no training, BLEU, and whether the model beats them and uses the image."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from trainshed.evaluation.estimates import Estimate, Outcome, paired_bootstrap
from trainshed.evaluation.results import interval_text, p_text, state_verdict
from trainshed.tables.arrays import Floats, Ints
from trainshed.workloads.captioning.dataset import CaptionData, Words

NAMES = {"most_common": "the most common caption", "nearest_image": "the nearest image's caption"}
SHUFFLED = "shuffled_images"
LEAST_IMAGES, FEW_TRAINING_IMAGES = 30, 2000
ORDERS = (1, 2, 3, 4)
RESAMPLES = 2000
_CHUNK = 256


def most_common_caption(data: CaptionData) -> Words:
    """The caption of the most training images. Among equals, which is usual, the most typical."""
    captions = [data.words[image] for image in data.splits["train"]]
    counts = Counter(words for each in captions for words in dict.fromkeys(map(tuple, each)))
    most = max(counts.values())
    tied = [list(words) for words, count in counts.items() if count == most]
    return _most_typical(tied, [words for each in captions for words in each])


def nearest_captions(data: CaptionData, images: Ints) -> list[Words]:
    """The most typical caption of the training image whose mean features are nearest by cosine."""
    train = data.splits["train"]
    known = _mean_features(data, train)
    centre = known.mean(axis=0)
    known -= centre
    known /= np.maximum(np.linalg.norm(known, axis=1, keepdims=True), 1e-12)
    found = np.concatenate(
        [
            ((_mean_features(data, part) - centre) @ known.T).argmax(axis=1)
            for part in _chunks(images)
        ]
    )
    return [_most_typical(data.words[image], data.words[image]) for image in train[found]]


def _chunks(images: Ints) -> list[Ints]:
    return np.split(images, range(_CHUNK, len(images), _CHUNK))


def _mean_features(data: CaptionData, images: Ints) -> NDArray[np.float32]:
    means = [data.features(part).mean(axis=1, dtype=np.float32) for part in _chunks(images)]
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


@dataclass(frozen=True)
class Matches:
    """A row an image: matching n-grams, all n-grams, the caption's and the reference's length.

    Their sums over any images give the corpus BLEU of those images.
    """

    counts: Ints

    @classmethod
    def of(cls, captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> Self:
        metric = BLEU(tokenize="none", effective_order=True)  # the words are the model's own
        scores = (
            metric.sentence_score(" ".join(caption), [" ".join(words) for words in theirs])
            for caption, theirs in zip(captions, references, strict=True)
        )
        return cls(np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores]))

    def bleu(self, order: int) -> float:
        """From 0 to 100."""
        return _bleu(self.counts.sum(axis=0), order)


def _bleu(sums: Ints, order: int) -> float:
    *counts, length, reference = sums.tolist()
    matched, written = counts[:order], counts[len(ORDERS) :][:order]
    score = BLEU.compute_bleu(matched, written, length, reference, "exp", max_ngram_order=order)
    return min(score.score, 100.0)  # rounding can exceed it


def gain(ours: Matches, theirs: Matches, order: int, groups: Ints) -> Estimate:
    """Both are scored on the same resamples of the images (Koehn, 2004); copies count as one."""
    distinct, group = np.unique(groups, return_inverse=True)

    def resampled_bleu(matches: Matches) -> Callable[[Floats], Floats]:
        counts = np.zeros((len(distinct), matches.counts.shape[1]))
        np.add.at(counts, group, matches.counts)
        return lambda drawn: np.array([_bleu(row, order) for row in (drawn.T @ counts).astype(int)])

    gains = paired_bootstrap(resampled_bleu(ours), resampled_bleu(theirs), len(distinct), RESAMPLES)
    return Estimate.from_resamples(ours.bleu(order) - theirs.bleu(order), gains)


@dataclass(frozen=True)
class CaptionComparison:
    model: str
    order: int  # of the BLEU that decides
    ours: Matches
    theirs: dict[str, Matches]  # the baselines, and the model on shuffled images
    opponent: str  # the better baseline on validation
    groups: Ints

    @cached_property
    def gains(self) -> dict[str, Estimate]:
        return {n: gain(self.ours, m, self.order, self.groups) for n, m in self.theirs.items()}

    @property
    def images(self) -> int:
        return len(np.unique(self.groups))

    @property
    def decider(self) -> str:
        """An edge must hold against both baselines, so the one that denies it is named."""
        ranked = sorted(NAMES, key=lambda name: name != self.opponent)
        ahead = [name for name in ranked if self.gains[name].is_negative]
        level = [name for name in ranked if not self.gains[name].is_positive]
        return (ahead or level or ranked)[0]

    @property
    def outcome(self) -> Outcome:
        return "too_short" if self.images < LEAST_IMAGES else self.gains[self.decider].outcome

    def sentence(self) -> str:
        name = self.decider
        scores = (
            f"BLEU-{self.order} {self.ours.bleu(self.order):.1f} against "
            f"{self.theirs[name].bleu(self.order):.1f}"
        )
        if self.outcome == "too_short":
            return (
                f"No verdict: it takes {LEAST_IMAGES} test images, and there are {self.images}. "
                f"The model has {scores} for {NAMES[name]}."
            )
        verb = {"better": "beats", "worse": "is worse than"}.get(self.outcome, "is level with")
        finding = f"Model {self.model} {verb} {NAMES[name]} on {self.images:,} test images"
        return _stated(finding, scores, self.gains[name])

    def on_shuffling(self) -> str:
        lost = self.gains[SHUFFLED]
        change = f"BLEU-{self.order} is {self.theirs[SHUFFLED].bleu(self.order):.1f}"
        if self.images < LEAST_IMAGES:
            return f"With the test images shuffled, {change}."
        finding = "The model uses" if lost.is_positive else "No evidence that the model uses"
        return _stated(f"{finding} the image", f"with the test images shuffled, {change}", lost)


def _stated(finding: str, figures: str, gain: Estimate) -> str:
    show = "{:+.1f}".format
    support = show(gain.mean), interval_text(gain, show), p_text(gain.p_value)
    return state_verdict(finding, figures, *support)
