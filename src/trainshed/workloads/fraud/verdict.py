"""Whether the graph helped: the model against the same trees on history features alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.market.timeline import Floats, Ints, Mask
from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate
from trainshed.workloads.fraud import scores
from trainshed.workloads.fraud.splits import LEAST_TO_JUDGE

OURS, HISTORY, RAW = "gnn_xgboost", "xgb_history", "xgb_raw"
_NARROW = 0.01  # of PR-AUC
_OPENINGS = {
    "better": "The graph helped",
    "no_evidence": "No evidence that the graph helped",
    "worse": "The graph did harm",
}


@dataclass(frozen=True)
class Entry:
    scores: Floats  # of the test split
    threshold: float  # chosen on validation
    val_pr_auc: float


@dataclass(frozen=True)
class Contest:
    fraud: Mask
    days: Ints
    nodes: Ints  # [rows, 2]
    k: int
    entries: dict[str, Entry]

    def metrics(self, name: str) -> dict[str, float]:
        entry = self.entries[name]
        return scores.metrics(self.fraud, entry.scores, self.days, self.k, entry.threshold)

    def confusion(self, name: str) -> scores.Confusion:
        entry = self.entries[name]
        return scores.Confusion.of(self.fraud, entry.scores >= entry.threshold)

    @cached_property
    def leads(self) -> dict[str, Estimate]:
        """Frauds come in runs on a day, a user or a merchant, so each is resampled whole."""
        if self.fraud.sum() < LEAST_TO_JUDGE:
            return {}
        keys = {"day": self.days, "user": self.nodes[:, 0], "merchant": self.nodes[:, 1]}
        varied = {name: each for name, each in keys.items() if np.ptp(each)}
        ours, theirs = self.entries[OURS].scores, self.entries[HISTORY].scores
        return scores.lead(self.fraud, ours, theirs, varied)

    @property
    def grouping(self) -> str:
        """The one that leaves the most doubt."""
        return max(self.leads, key=lambda name: np.nan_to_num(self.leads[name].high, nan=math.inf))

    @property
    def outcome(self) -> Outcome:
        if not self.leads or math.isnan((lead := self.leads[self.grouping]).low):
            return "too_short"
        return "better" if lead.is_positive else "worse" if lead.is_negative else "no_evidence"

    def sentence(self) -> str:
        if not self.leads:
            return (
                f"Too few frauds to judge the model: the test split has {self.fraud.sum():,} in "
                f"{len(self.fraud):,} transactions, and a verdict needs {LEAST_TO_JUDGE} over "
                "several days, users or merchants."
            )
        if self.outcome == "too_short":
            return f"Too little to judge the model by: the test's frauds share one {self.grouping}."
        lead = self.leads[self.grouping]
        ours, theirs = (scores.pr_auc(self.fraud, self.entries[n].scores) for n in (OURS, HISTORY))
        return (
            f"{_OPENINGS[self.outcome]}: test PR-AUC is {ours:.3f}, against {theirs:.3f} on "
            f"history features alone ({lead.mean:+.3f}, 95% interval {lead.low:+.3f} to "
            f"{lead.high:+.3f})."
        )

    def notes(self) -> list[str]:
        if self.outcome == "too_short":
            return []
        frauds, days = int(self.fraud.sum()), len(np.unique(self.days))
        notes = [
            f"The test split has {frauds:,} frauds in {days:,} day{'s' * (days > 1)}. Random "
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
        best = max(scores.pr_auc(self.fraud, self.entries[name].scores) for name in (OURS, HISTORY))
        if scores.pr_auc(self.fraud, self.entries[RAW].scores) > best:
            notes.append("The transaction's own columns alone score higher than either.")
        return notes
