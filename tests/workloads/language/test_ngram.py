from collections import Counter
from itertools import islice

import numpy as np
import pytest

from trainshed.workloads.language.ngram import kneser_ney, seen_before

SIZE = 12
TRAIN = (np.random.default_rng(0).zipf(1.5, 700) % (SIZE - 1)).astype(np.uint16)


def plain(history, token, order, top=True):
    """Chen and Goodman's equations, with dictionaries. An n-gram at the start is short."""
    if not order:
        return 1 / SIZE
    padded = [None] * order + TRAIN.tolist()
    longer = [tuple(padded[i : i + order + 1]) for i in range(len(TRAIN))]
    counts = Counter(gram[1:] for gram in (longer if top else set(longer)))
    n = Counter(counts.values())
    discounts = [0, 0.5, 1, 1.5]
    if all(n[k] for k in (1, 2, 3, 4)):
        found = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
        discounts = [0, *found] if min(found) > 0 else discounts
    context = tuple(history[len(history) - order + 1 :])
    after = {gram[-1]: count for gram, count in counts.items() if gram[:-1] == context}
    lower = plain(history, token, order - 1, top=False)
    if not after:
        return lower
    own, freed = after.get(token, 0), sum(discounts[min(each, 3)] for each in after.values())
    return (own - discounts[min(own, 3)] + freed * lower) / sum(after.values())


@pytest.mark.parametrize("history", [TRAIN[100:104].tolist(), [1, 1, 1, 1], [1, 11, 3, 1]])
def test_each_order_is_the_textbooks_distribution(history):
    asked = np.array([[*history, token] for token in range(SIZE)], np.uint16)
    for order, chances in enumerate(islice(kneser_ney(TRAIN, asked.ravel(), SIZE), 4), 1):
        ours = chances.reshape(asked.shape)[:, -1]
        assert ours == pytest.approx([plain(history, token, order) for token in range(SIZE)])
        assert ours.sum() == pytest.approx(1) and ours.min() > 0


def test_copied_runs_are_found():
    asked = np.concatenate([[11] * 5, TRAIN[300:320], [11] * 5]).astype(np.uint16)
    assert np.flatnonzero(seen_before(TRAIN, asked, 4)).tolist() == list(range(20, 25))
