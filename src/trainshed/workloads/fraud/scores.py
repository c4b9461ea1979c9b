"""How well scores rank frauds, and whether one model's lead over another is more than chance."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtr, stdtrit
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

from trainshed.market.timeline import Floats, Ints, Mask
from trainshed.report.significance import LEVEL, Estimate

RESAMPLES, _AT_ONCE = 500, 50


class Confusion(NamedTuple):
    caught: int
    missed: int
    false_alarms: int
    passed: int

    @classmethod
    def of(cls, fraud: Mask, flagged: Mask) -> "Confusion":
        return cls(*(int((a & b).sum()) for a in (fraud, ~fraud) for b in (flagged, ~flagged)))


def pr_auc(fraud: Mask, scores: Floats) -> float:
    """Average precision: a sum over steps, since interpolating this curve flatters."""
    return float(average_precision_score(fraud, scores)) if fraud.any() else math.nan


def best_threshold(fraud: Mask, scores: Floats) -> float:
    """The score from which on flagging gives the highest F1."""
    precision, recall, thresholds = precision_recall_curve(fraud, scores)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
    return float(thresholds[f1[:-1].argmax()])


def daily_precision(fraud: Mask, scores: Floats, days: Ints, k: int) -> Floats:
    """For each day, the share of frauds among its `k` highest scores."""
    order = np.lexsort((-scores, days))
    starts = np.flatnonzero(np.diff(days[order])) + 1
    return np.array([ranked[:k].mean() for ranked in np.split(fraud[order], starts)])


def metrics(fraud: Mask, scores: Floats, days: Ints, k: int, threshold: float) -> dict[str, float]:
    caught, missed, false_alarms, _ = Confusion.of(fraud, scores >= threshold)
    found = {
        "test/pr_auc": pr_auc(fraud, scores),
        "test/roc_auc": float(roc_auc_score(fraud, scores)) if 0 < fraud.mean() < 1 else math.nan,
        "test/precision_at_k": float(daily_precision(fraud, scores, days, k).mean()),
        "test/precision": _share(caught, caught + false_alarms),
        "test/recall": _share(caught, caught + missed),
        "test/f1": _share(2 * caught, 2 * caught + missed + false_alarms),
    }
    return found if fraud.any() else dict.fromkeys(found, math.nan)  # 0 would read as a failure


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def lead(
    fraud: Mask, ours: Floats, theirs: Floats, groupings: Mapping[str, Ints]
) -> dict[str, Estimate]:
    """The gain in PR-AUC, by a paired bootstrap of whole groups: one estimate for each grouping.

    The interval is Student's, from the bootstrap's standard error and the number of groups with a
    fraud, since percentiles of a few days are too narrow. Under two such groups there is none.
    """
    gain, found = pr_auc(fraud, ours) - pr_auc(fraud, theirs), {}
    for name, keys in groupings.items():
        group = np.unique(keys, return_inverse=True)[1]
        if (freedom := len(np.unique(group[fraud])) - 1) < 1:
            found[name] = Estimate(gain, math.nan, math.nan, math.nan)
        elif error := float(np.nanstd(_resampled_gains(fraud, ours, theirs, group), ddof=1)):
            reach = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
            p_value = float(2 * stdtr(freedom, -abs(gain) / error))
            found[name] = Estimate(gain, gain - reach, gain + reach, p_value)
        else:
            found[name] = Estimate(gain, gain, gain, float(gain == 0))
    return found


def _resampled_gains(fraud: Mask, ours: Floats, theirs: Floats, group: Ints) -> Floats:
    random, count = np.random.default_rng(0), int(group.max()) + 1
    first, second = (Ranking(fraud, scores, group) for scores in (ours, theirs))
    gains = []
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = random.integers(count, size=(_AT_ONCE, count))
        times = np.stack([np.bincount(draw, minlength=count) for draw in draws], 1).astype(float)
        gains.append(first.pr_auc(times) - second.pr_auc(times))
    return np.concatenate(gains)


class Ranking:
    """Rows counted by group between the frauds' scores, so that a resample needs no sorting."""

    def __init__(self, fraud: Mask, scores: Floats, group: Ints) -> None:
        steps = np.unique(-scores[fraud])
        step, shape = np.searchsorted(steps, -scores), (len(steps), int(group.max()) + 1)
        self._frauds, self._rows = (
            sparse.csr_array((np.ones(kept.sum()), (step[kept], group[kept])), shape)
            for kept in (fraud, step < len(steps))
        )

    def pr_auc(self, times: Floats) -> Floats:
        """`times` is [groups, resamples]: how often each was drawn. NaN where no fraud was."""
        frauds = self._frauds @ times
        precision = frauds.cumsum(0) / np.maximum((self._rows @ times).cumsum(0), 1)
        with np.errstate(invalid="ignore"):
            return (frauds * precision).sum(0) / frauds.sum(0)
