"""The model beside its baselines, and what may honestly be said of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from trainshed.market.jumps import JUMP, are_jumps
from trainshed.market.panel import Panel
from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate, mean_of, p_text, times_needed
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import Forecasts
from trainshed.workloads.forecasting.scores import Scores, overlap, score, skill

_AFTERMATH = 100  # windows in which a jump still swells the baselines' volatility


class Reach(NamedTuple):
    """The series that the splits' common dates leave out."""

    untested: Sequence[str] = ()
    untrained: Sequence[str] = ()  # but tested

    @classmethod
    def of(cls, panel: Panel) -> Self:
        counts = list(zip(panel.symbols, panel.counts("train"), panel.counts("test"), strict=True))
        return cls(
            [name for name, _, test in counts if not test],
            [name for name, train, test in counts if test and not train],
        )


@dataclass(frozen=True)
class Contest:
    model: str
    target: str
    forecasts: Forecasts
    validation: dict[str, float]  # each baseline's pinball loss
    dated: bool = True  # or else the times count steps
    reach: Reach = field(default_factory=Reach)

    @cached_property
    def opponent(self) -> str:
        """Chosen without a look at the test split."""
        return min(self.forecasts.baselines, key=self.validation.__getitem__)

    @cached_property
    def ours(self) -> Scores:
        return score(self.forecasts, self.forecasts.model, ranked=self.of_returns)

    @cached_property
    def theirs(self) -> dict[str, Scores]:
        return {
            name: score(self.forecasts, quantiles, ranked=self.of_returns)
            for name, quantiles in self.forecasts.baselines.items()
        }

    @cached_property
    def gains(self) -> dict[str, Estimate]:
        """The share by which the model's pinball loss is below each baseline's."""
        ours = self.ours.by_time["pinball"]
        losses = {name: scores.by_time["pinball"] for name, scores in self.theirs.items()}
        return {
            name: mean_of(loss - ours, self.overlap).over(float(loss.mean()))
            for name, loss in losses.items()
        }

    @cached_property
    def overlap(self) -> int:
        return overlap(self.forecasts)

    @property
    def of_returns(self) -> bool:
        return self.target == "return"

    @property
    def unbeaten(self) -> list[str]:
        """The baselines that the model does not significantly beat, the strongest first."""
        names = (name for name, gain in self.gains.items() if not gain.is_positive)
        return sorted(names, key=lambda name: self.gains[name].mean)

    @cached_property
    def without_jumps(self) -> "Contest | None":
        """On the windows that no jump in the prices touches; None if there are none such."""
        made = self.forecasts
        if self.target not in ("return", "volatility"):
            return self
        jumps = np.flatnonzero(are_jumps(made.actual[:, 0], made.symbol))
        kept = np.abs(np.diff(made.actual, prepend=0)).max(axis=1) <= math.log(JUMP)
        edges = np.searchsorted(made.symbol, [made.symbol[jumps], made.symbol[jumps] + 1])
        for row, first, after in zip(jumps, *edges, strict=True):
            kept[max(first, row - made.horizon + 1) : min(after, row + _AFTERMATH)] = False
        if kept.all():
            return self
        return replace(self, forecasts=made.only(kept)) if kept.any() else None

    @property
    def outcome(self) -> Outcome:
        """Validation can pick a weak opponent by chance, so an edge must hold against all."""
        gain = self.gains[self.opponent]
        if math.isnan(gain.p_value):
            return "too_short"
        if not self.unbeaten:
            calm = self.without_jumps
            return "better" if calm and not calm.unbeaten else "no_evidence"
        return "worse" if gain.is_negative else "no_evidence"

    def metrics(self, scores: Scores) -> dict[str, float]:
        values = {"pinball": scores.overall("pinball")}
        values["skill"] = skill(values["pinball"], self.theirs[self.opponent].overall("pinball"))
        values |= {measure: scores.overall(measure) for measure in scores.by_cell}
        if scores.rank_ic is not None:
            values["rank_ic"] = float(scores.rank_ic.mean())
        return {f"test/{name}": value for name, value in values.items()}


def sentence(contest: Contest) -> str:
    gain = contest.gains[contest.opponent]
    claim = f"{contest.model} beats {NAMES[contest.opponent]}, the best baseline on validation"
    if not math.isfinite(gain.mean):
        return f"No evidence that {claim}, which makes no error at all on the test split."
    side = "lower" if gain.mean > 0 else "higher"
    loss = f"its test pinball loss is {percent(abs(gain.mean))} {side}"
    if contest.outcome == "too_short":
        have, need = len(contest.forecasts.times), times_needed(contest.overlap)
        return (
            f"No evidence that {claim}: {loss}, but the test split is too short to tell "
            f"({have} times, of the {need} needed)."
        )
    p = p_text(gain.p_value)
    if contest.outcome == "better":
        return f"{claim}: {loss} (95% interval {percent(gain.low)} to {percent(gain.high)}, {p})."
    if contest.outcome == "worse":
        return f"No evidence that {claim}: {loss}, which is significantly worse ({p})."
    if not contest.unbeaten:
        return (
            f"No evidence that {claim}: {loss} ({p}), but that does not hold without the jumps in "
            "the prices, which may be splits, and the bars after them."
        )
    if gain.is_positive:
        return (
            f"No evidence that {contest.model} beats {NAMES[contest.unbeaten[0]]}, although "
            f"against {NAMES[contest.opponent]}, the best baseline on validation, {loss} ({p})."
        )
    return f"No evidence that {claim}: {loss}, which is within noise ({p})."


def percent(share: float) -> str:
    """A small share is not rounded to nothing."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.2%}"
