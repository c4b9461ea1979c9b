"""The model beside its baselines, and what may honestly be said of it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.report.content import Outcome
from trainshed.report.significance import LEVEL, Estimate, mean_of, p_text, times_needed
from trainshed.workloads.forecasting.forecasts import Forecasts
from trainshed.workloads.forecasting.scores import NOMINAL_COVERAGE, Scores, overlap, score, skill

NAMES = {
    "unconditional": "the unconditional quantiles",
    "ewma": "EWMA",
    "garch": "GARCH",
    "ewma_time_of_day": "time-of-day EWMA",
    "boosted_trees": "boosted trees",
    "last_value": "the last value",
    "seasonal_naive": "seasonal naive",
    "ridge": "ridge",
}
_COVERAGE_WORTH_A_NOTE = 0.04


@dataclass(frozen=True)
class Contest:
    model: str
    target: str
    forecasts: Forecasts
    validation: dict[str, float]  # each baseline's pinball loss
    dated: bool = True  # or else the times count steps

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

    @property
    def outcome(self) -> Outcome:
        """Validation can pick a weak opponent by chance, so an edge must hold against all."""
        gain = self.gains[self.opponent]
        if math.isnan(gain.p_value):
            return "too_short"
        if not self.unbeaten:
            return "better"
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
    loss = f"its test pinball loss is {_percent(abs(gain.mean))} {side}"
    if contest.outcome == "too_short":
        have, need = len(contest.forecasts.times), times_needed(contest.overlap)
        return (
            f"No evidence that {claim}: {loss}, but the test split is too short to tell "
            f"({have} times, of the {need} needed)."
        )
    p = p_text(gain.p_value)
    if contest.outcome == "better":
        return f"{claim}: {loss} (95% interval {_percent(gain.low)} to {_percent(gain.high)}, {p})."
    if contest.outcome == "worse":
        return f"No evidence that {claim}: {loss}, which is significantly worse ({p})."
    if gain.is_positive:
        return (
            f"No evidence that {contest.model} beats {NAMES[contest.unbeaten[0]]}, although "
            f"against {NAMES[contest.opponent]}, the best baseline on validation, {loss} ({p})."
        )
    return f"No evidence that {claim}: {loss}, which is within noise ({p})."


def notes(contest: Contest) -> list[str]:
    """What a reader would otherwise wrongly take from the verdict."""
    found = (note(contest) for note in (_lesser_wins, _direction, _ranking, _coverage, _dominance))
    return [note for note in found if note]


def _lesser_wins(contest: Contest) -> str | None:
    """These tests were not fixed in advance, so they share the level (Bonferroni)."""
    if contest.outcome == "better":
        return None
    beaten = [
        f"{NAMES[name]} by {_percent(gain.mean)}"
        for name, gain in contest.gains.items()
        if name != contest.opponent and gain.mean > 0 and gain.p_value < LEVEL / len(contest.gains)
    ]
    if len(beaten) > 1:
        beaten[-2:] = [" and ".join(beaten[-2:])]
    return f"It does beat {', '.join(beaten)}." if beaten else None


def _direction(contest: Contest) -> str | None:
    """Pinball loss rewards a good forecast of volatility, which says nothing of direction."""
    if not contest.of_returns or contest.outcome == "too_short":
        return None
    forecasts = contest.forecasts
    zero = forecasts.by_time(np.abs(forecasts.actual))
    constant = min(zero, contest.theirs["unconditional"].by_time["mae"], key=np.sum)
    gain = mean_of(constant - contest.ours.by_time["mae"], contest.overlap)
    if gain.is_positive:
        return (
            f"Its median is {_percent(gain.mean / constant.mean())} closer to the return than a "
            f"constant is ({p_text(gain.p_value)}). Costs are not counted."
        )
    return (
        "No evidence that it foresees the direction of returns: its median is not measurably "
        "closer to them than a constant is."
    )


def _ranking(contest: Contest) -> str | None:
    if contest.ours.rank_ic is None:
        return None
    ic = mean_of(contest.ours.rank_ic, contest.overlap)
    if math.isnan(ic.p_value):
        return None
    lead = "It ranks" if ic.is_positive else "No evidence that it ranks"
    return f"{lead} the symbols better than chance: rank IC {ic.mean:.3f} ({p_text(ic.p_value)})."


def _coverage(contest: Contest) -> str | None:
    coverage = contest.ours.overall("coverage")
    if abs(coverage - NOMINAL_COVERAGE) < _COVERAGE_WORTH_A_NOTE:
        return None
    return f"Its {NOMINAL_COVERAGE:.0%} interval held {coverage:.0%} of the test outcomes."


def _dominance(contest: Contest) -> str | None:
    losses = contest.theirs[contest.opponent].by_cell["pinball"].sum(axis=1)
    if losses.max() <= max(0.5, 1.6 / len(losses)) * losses.sum():
        return None
    return (
        f"{contest.forecasts.symbols[losses.argmax()]} makes up {losses.max() / losses.sum():.0%} "
        "of the loss, so the verdict is mostly about that one series."
    )


def _percent(share: float) -> str:
    """A small share is not rounded to nothing."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.2%}"
