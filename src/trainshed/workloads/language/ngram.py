"""The baseline: an n-gram with interpolated, modified Kneser-Ney smoothing (Chen and Goodman 1998).

N-grams are 64-bit hashes in sorted arrays, and only one order's tables exist at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.workloads.language.tokenizer import Tokens

Hashes = NDArray[np.uint64]
_ODD = np.uint64(0x9E3779B97F4A7C15)
_TOKEN_BITS = np.uint64(16)
_CONTEXT = np.uint64(2**64 - 2**16)


class _Grams(NamedTuple):
    """The distinct n-grams of one order, by context."""

    keys: Hashes  # the context's hash, with the token in the low 16 bits
    counts: Ints
    examples: Ints  # a position at which each ends


def kneser_ney(train: Tokens, asked: Tokens, vocabulary: int) -> Iterator[Floats]:
    """The probability of each asked token after those before it, under order 1, 2, 3 and so on."""
    lower = np.full(len(asked), 1 / vocabulary)
    theirs, ours = _keys(train), _keys(asked)
    grams = _distinct(keys := next(theirs))
    for questions in ours:
        yield _interpolated(grams.keys, grams.counts, questions, lower)
        # Below the top order, an n-gram counts once for each different token that precedes it.
        longer = _distinct(longer_keys := next(theirs))
        _, continuations = np.unique(keys[longer.examples], return_counts=True)
        lower = _interpolated(grams.keys, continuations, questions, lower)
        grams, keys = longer, longer_keys


def _keys(tokens: Tokens) -> Iterator[Hashes]:
    """For each order, the key of the n-gram that ends at each position."""
    context = np.zeros(len(tokens), np.uint64)
    while True:
        yield (context & _CONTEXT) | tokens
        context[1:] = _mixed(context[:-1] + tokens[:-1] + np.uint64(1))


def _mixed(values: Hashes) -> Hashes:
    values = values * _ODD
    return (values ^ (values >> np.uint64(29))) * _ODD


def _distinct(keys: Hashes) -> _Grams:
    order = keys.argsort()
    ordered = keys[order]
    starts = _run_starts(ordered)
    return _Grams(ordered[starts], np.diff(starts, append=len(keys)), order[starts])


def _run_starts(ordered: Hashes) -> Ints:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))


def _interpolated(keys: Hashes, counts: Ints, asked: Hashes, lower: Floats) -> Floats:
    """Each count gives up a discount, and what a context frees is shared out as `lower` says."""
    discounts = _discounts(counts)[np.minimum(counts, 3) - 1]
    starts = _run_starts(contexts := keys >> _TOKEN_BITS)
    totals, freed = np.add.reduceat(counts, starts), np.add.reduceat(discounts, starts)
    gram, gram_seen = _find(keys, asked)
    context, context_seen = _find(contexts[starts], asked >> _TOKEN_BITS)
    own = np.where(gram_seen, counts[gram] - discounts[gram], 0)
    return np.where(context_seen, (own + freed[context] * lower) / totals[context], lower)


def _discounts(counts: Ints) -> Floats:
    """For counts of 1, of 2, and of 3 or more. Little text can put the estimates out of range."""
    times, k = np.bincount(np.minimum(counts, 5), minlength=6)[1:5], np.arange(1, 4)
    if not times.all():
        return k / 2
    estimates = k - (k + 1) * times[0] / (times[0] + 2 * times[1]) * times[1:] / times[:-1]
    return estimates if (estimates > 0).all() else k / 2


def _find(ordered: Hashes, wanted: Hashes) -> tuple[Ints, Mask]:
    at = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return at, ordered[at] == wanted


def seen_before(train: Tokens, asked: Tokens, doublings: int) -> Mask:
    """Whether the 2 ** `doublings` tokens that end at each asked position occur in `train`."""
    theirs, ours = (_spans(tokens, doublings) for tokens in (train, asked))
    return _find(np.sort(theirs), ours)[1]


def _spans(tokens: Tokens, doublings: int) -> Hashes:
    hashes = _mixed(tokens + np.uint64(1))
    for length in 2 ** np.arange(doublings):
        hashes[length:] += _mixed(hashes[:-length] + np.uint64(length))
    return hashes
