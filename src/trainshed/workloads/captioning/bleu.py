"""Corpus BLEU by sacrebleu, and a paired bootstrap of the difference between two systems."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from trainshed.report.significance import LEVEL, Estimate
from trainshed.workloads.captioning.dataset import Ints, Words

ORDERS = (1, 2, 3, 4)
RESAMPLES = 2000


class Matches:
    """A row an image: matching n-grams, all n-grams, the caption's and the reference's length.

    Their sums over any images give the corpus BLEU of those images.
    """

    def __init__(self, counts: Ints) -> None:
        self.counts = counts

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
    labels = np.unique(groups, return_inverse=True)[1]
    both = np.zeros((labels.max() + 1, 2, ours.counts.shape[1]), np.int64)
    np.add.at(both, labels, np.stack([ours.counts, theirs.counts], axis=1))
    draws, gains = np.random.default_rng(0), np.empty(RESAMPLES)
    for index in range(RESAMPLES):
        first, second = both[draws.integers(len(both), size=len(both))].sum(axis=0)
        gains[index] = _bleu(first, order) - _bleu(second, order)
    low, high = np.quantile(gains, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
    beyond = min(int((gains <= 0).sum()), int((gains >= 0).sum()))
    p_value = min(1.0, 2 * (beyond + 1) / (RESAMPLES + 1))
    return Estimate(ours.bleu(order) - theirs.bleu(order), low, high, p_value)
