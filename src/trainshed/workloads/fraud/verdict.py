"""How well scores rank frauds, and whether the graph helped the trees beyond chance."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

from trainshed.errors import counted
from trainshed.evaluation.estimates import Estimate, Outcome, paired_bootstrap
from trainshed.evaluation.results import interval_text, state_verdict, under
from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.workloads.fraud.model import HISTORY, OURS, RAW
from trainshed.workloads.fraud.splits import LEAST_TO_JUDGE

RESAMPLES = 500
_NARROW = 0.01  # of PR-AUC
_FINDINGS = {
    "better": "The graph helped",
    "no_evidence": "No evidence that the graph helped",
    "worse": "The graph did harm",
}


class Confusion(NamedTuple):
    caught: int
    missed: int
    false_alarms: int
    passed: int

    @classmethod
    def of(cls, fraud: Mask, flagged: Mask) -> Self:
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
        "pr_auc": pr_auc(fraud, scores),
        "roc_auc": float(roc_auc_score(fraud, scores)) if 0 < fraud.mean() < 1 else math.nan,
        "precision_at_k": float(daily_precision(fraud, scores, days, k).mean()),
        "precision": _share(caught, caught + false_alarms),
        "recall": _share(caught, caught + missed),
        "f1": _share(2 * caught, 2 * caught + missed + false_alarms),
    }
    if not fraud.any():
        found = dict.fromkeys(found, math.nan)  # 0 would read as a failure
    return under("test", found)


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


class GroupedRanking:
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


def lead(fraud: Mask, ours: Floats, theirs: Floats, keys: Ints) -> Estimate:
    """The gain in PR-AUC, by a paired bootstrap of the groups of rows that share a key.

    The interval is Student's, from the bootstrap's standard error and the number of groups with a
    fraud, since percentiles of a few days are too narrow. Under two such groups there is none.
    """
    gain = pr_auc(fraud, ours) - pr_auc(fraud, theirs)
    distinct, group = np.unique(keys, return_inverse=True)
    if (freedom := len(np.unique(group[fraud])) - 1) < 1:
        return Estimate(gain)
    first, second = (GroupedRanking(fraud, scores, group).pr_auc for scores in (ours, theirs))
    gains = paired_bootstrap(first, second, len(distinct), RESAMPLES)
    return Estimate.from_error(gain, float(np.nanstd(gains, ddof=1)), freedom)


def pr_auc_with_interval(fraud: Mask, scores: Floats, days: Ints, nodes: Ints) -> Estimate:
    """The widest from resampling days, users or merchants, as for a lead."""
    found = []
    for keys in (days, *nodes.T) if fraud.sum() >= LEAST_TO_JUDGE else ():
        distinct, group = np.unique(keys, return_inverse=True)
        if freedom := len(np.unique(group[fraud])) - 1:
            ranking = GroupedRanking(fraud, scores, group)
            draws = paired_bootstrap(
                ranking.pr_auc, lambda _: np.zeros(1), len(distinct), RESAMPLES
            )
            found.append(
                Estimate.from_error(pr_auc(fraud, scores), float(np.nanstd(draws, ddof=1)), freedom)
            )
    return max(found, key=lambda each: each.high, default=Estimate(pr_auc(fraud, scores)))


class ModelScores(NamedTuple):
    scores: Floats  # of the test split
    threshold: float  # chosen on validation
    val_pr_auc: float

    @classmethod
    def of(cls, test_scores: Floats, val_fraud: Mask, val_scores: Floats) -> Self:
        return cls(
            test_scores, best_threshold(val_fraud, val_scores), pr_auc(val_fraud, val_scores)
        )


@dataclass(frozen=True)
class FraudComparison:
    """The model against the same trees on history features alone, on the test split."""

    fraud: Mask
    days: Ints
    nodes: Ints  # [rows, 2]
    k: int
    models: dict[str, ModelScores]

    def metrics(self, name: str) -> dict[str, float]:
        model = self.models[name]
        return metrics(self.fraud, model.scores, self.days, self.k, model.threshold)

    def pr_auc(self, name: str) -> float:
        return pr_auc(self.fraud, self.models[name].scores)

    def confusion(self, name: str) -> Confusion:
        model = self.models[name]
        return Confusion.of(self.fraud, model.scores >= model.threshold)

    @cached_property
    def leads(self) -> dict[str, Estimate]:
        """Frauds come in runs on a day, a user or a merchant, so each is resampled whole."""
        if self.fraud.sum() < LEAST_TO_JUDGE:
            return {}
        keys = {"day": self.days, "user": self.nodes[:, 0], "merchant": self.nodes[:, 1]}
        ours, theirs = self.models[OURS].scores, self.models[HISTORY].scores
        return {
            name: lead(self.fraud, ours, theirs, key) for name, key in keys.items() if np.ptp(key)
        }

    @property
    def grouping(self) -> str:
        """The one that leaves the most doubt."""
        return max(self.leads, key=lambda name: np.nan_to_num(self.leads[name].high, nan=math.inf))

    @property
    def outcome(self) -> Outcome:
        return self.leads[self.grouping].outcome if self.leads else "too_short"

    def sentence(self) -> str:
        if not self.leads:
            return (
                f"Too few frauds to judge the model: the test split has {self.fraud.sum():,} in "
                f"{len(self.fraud):,} transactions, and a verdict needs {LEAST_TO_JUDGE} over "
                "several days, users or merchants."
            )
        if self.outcome == "too_short":
            return f"Too little to judge the model by: the test's frauds share one {self.grouping}."
        gain, show = self.leads[self.grouping], "{:+.3f}".format
        figures = (
            f"test PR-AUC is {self.pr_auc(OURS):.3f}, against {self.pr_auc(HISTORY):.3f} on "
            "history features alone"
        )
        finding = _FINDINGS[self.outcome]
        return state_verdict(finding, figures, show(gain.mean), interval_text(gain, show))

    def notes(self) -> list[str]:
        if self.outcome == "too_short":
            return []
        frauds, days = int(self.fraud.sum()), len(np.unique(self.days))
        notes = [
            f"The test split has {frauds:,} frauds in {counted(days, 'day')}. Random "
            f"scores would have a PR-AUC of {self.fraud.mean():.3f}."
        ]
        if self.outcome == "better" and self.leads[self.grouping].low < _NARROW:
            notes.append(
                "The lead is narrow, and the interval leaves out the luck of training. "
                "Try other seeds: -m seed=0,1,2"
            )
        if len(self.fraud) < 2 * self.k * days:
            notes.append(
                f"Precision at k says little here: {self.k:,} alerts a day cover most "
                "transactions. Lower data.alerts_per_day."
            )
        if self.pr_auc(RAW) > max(self.pr_auc(OURS), self.pr_auc(HISTORY)):
            notes.append("The transaction's own columns alone score higher than either.")
        return notes
