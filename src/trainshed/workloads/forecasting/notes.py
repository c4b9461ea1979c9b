"""What a reader would otherwise wrongly take from a forecaster's verdict.

Like the verdict, each claim here must hold against every baseline.
"""

import math

import numpy as np

from trainshed.market.reading.bars import some
from trainshed.market.timeline import Floats
from trainshed.report.significance import mean_of, p_text
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.scores import NOMINAL_COVERAGE
from trainshed.workloads.forecasting.verdict import Contest, percent

_COVERAGE_WORTH_A_NOTE = 0.04


def notes(contest: Contest) -> list[str]:
    found = (note(contest) for note in (_reach, _direction, _ranking, _coverage, _dominance))
    return [note for note in found if note]


def _reach(contest: Contest) -> str | None:
    untested, untrained = contest.reach
    facts = [f"{some(untested)} had no window in the test split"] if untested else []
    facts += [f"{some(untrained)} was scored but never trained on"] if untrained else []
    if not facts:
        return None
    said = f"All series are split at the same times, so {', and '.join(facts)}."
    if len(untested) + len(untrained) <= len(contest.forecasts.symbols) // 2:
        return said
    return (
        f"{said} Only {some(contest.forecasts.symbols)} stands behind this verdict. To score every "
        "series, choose a data.split within the times that they share. If they are unrelated rows "
        "of a table, 'data.time=[]' counts each one's steps from its own start."
    )


def _direction(contest: Contest) -> str | None:
    """Pinball loss rewards a good forecast of volatility, which says nothing of direction."""
    if not contest.of_returns or contest.outcome == "too_short":
        return None
    forecasts, ours = contest.forecasts, contest.ours.by_time["mae"]
    errors = {"zero": forecasts.by_time(np.abs(forecasts.actual))}
    errors |= {NAMES[name]: scores.by_time["mae"] for name, scores in contest.theirs.items()}
    gains = {name: mean_of(each - ours, contest.overlap) for name, each in errors.items()}
    best = min(gains, key=lambda name: (gains[name].is_positive, gains[name].mean))
    if gains[best].is_positive:
        return (
            f"Its median is {percent(gains[best].mean / errors[best].mean())} closer to the return "
            f"than the best baseline, {best} ({p_text(gains[best].p_value)}), before costs."
        )
    constants = (name for name in gains if name in ("zero", NAMES["unconditional"]))
    plain = min(constants, key=lambda name: gains[name].mean)
    if gains[plain].is_positive:
        return (
            f"Its median is {percent(gains[plain].mean / errors[plain].mean())} closer to the "
            f"return than a constant is, but there is no evidence that it is closer than {best}."
        )
    return (
        f"No evidence that it foresees the direction of returns better than {best}: its median is "
        "not measurably closer to them."
    )


def _ranking(contest: Contest) -> str | None:
    if (ours := contest.ours.rank_ic) is None:
        return None
    rivals: dict[str, Floats] = {"chance": np.zeros(len(ours))}
    rivals |= {
        NAMES[name]: s.rank_ic for name, s in contest.theirs.items() if s.rank_ic is not None
    }
    gains = {name: mean_of(ours - each, contest.overlap) for name, each in rivals.items()}
    best = min(gains, key=lambda name: (gains[name].is_positive, gains[name].mean))
    if math.isnan(gains[best].p_value):
        return None
    lead = "It ranks" if gains[best].is_positive else "No evidence that it ranks"
    return (
        f"{lead} the symbols better than {best}: rank IC {ours.mean():.3f} against "
        f"{rivals[best].mean():.3f} ({p_text(gains[best].p_value)})."
    )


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
