"""How often an ensemble of forecasters claims an edge, with and without skill.

Run from the repository's root: python -m scripts.bench.false_ensembles [trading | pinball]

It has a member of each kind of false_edges.py. The weights come from one simulated market and the
verdicts from another, before the discount that could only take a claim away.
"""

import sys
from collections import Counter

import numpy as np

from tests.support.contests import SHAPE
from tests.support.markets import FORECASTS, STRATEGIES, VOLATILITY, strategy, universe
from trainshed.market.backtest.verdict import Backtest
from trainshed.market.quantiles import QUANTILES
from trainshed.workloads.forecasting.ensemble.weights import selected
from trainshed.workloads.forecasting.forecasts import Forecasts
from trainshed.workloads.forecasting.verdict import ForecastComparison

SPREAD = 1.5 * VOLATILITY * SHAPE


def members(seed, **market):
    """The tape, and medians [members, steps]. Any skill is the first member's."""
    tape, first = universe(seed, FORECASTS[0], **market)
    others = (universe(seed, kind, **market | {"skill": 0})[1] for kind in FORECASTS[1:])
    return tape, np.array([first, *others])


def ensemble(seed, **market):
    """The tapes of validation and test, and the ensemble's median on the test."""
    validation, medians = members(2 * seed, **market)
    weights = selected((validation["move"] - medians)[..., None] - SPREAD, QUANTILES)
    test, medians = members(2 * seed + 1, **market)
    return validation, test, weights @ medians


def trading(seed, skill):
    _, tape, median = ensemble(seed, skill=skill)
    return {name: Backtest(name, strategy(name).trade(tape, median)) for name in STRATEGIES}


def pinball(seed, skill):
    """The market has no drift here: to foresee that is a real edge in a forecast."""
    validation, tape, median = ensemble(seed, skill=skill, drift=0)
    ours = median[:, None, None] + SPREAD
    theirs = {"unconditional": np.broadcast_to(np.median(validation["move"]) + SPREAD, ours.shape)}
    made = Forecasts(tape.steps.select("symbol", "time"), tape["move"][:, None], ours, theirs)
    return {"pinball": ForecastComparison("ensemble", "a column", made, {"unconditional": 1})}


def count_claims(verdicts, skill, cases):
    counts = Counter()
    for seed in range(cases):
        for name, test in verdicts(seed, skill).items():
            counts[name] += test.outcome == "better"
    shares = ", ".join(f"{name} {count / cases:.1%}" for name, count in counts.items())
    print(f"one member's IC {skill:g}, {cases} cases: {shares}", flush=True)


if __name__ == "__main__":
    for verdicts in (trading, pinball):
        if sys.argv[1:] in ([], [verdicts.__name__]):
            count_claims(verdicts, 0, 500)
            count_claims(verdicts, 0.05, 50)
