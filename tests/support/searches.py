"""Simulated sweeps, in which it is known whether any trial has skill."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.contests import SHAPE, contest, persistent
from tests.support.markets import VOLATILITY, simulated
from trainshed.evaluation.estimates import mean_of
from trainshed.evaluation.selection import (
    AlignedLosses,
    Tries,
    best_of_many,
    discount_forecasts,
    discount_strategy,
)
from trainshed.market.backtest.verdict import Backtest
from trainshed.market.quantiles import QUANTILES
from trainshed.workloads.forecasting.forecasts import pinball


class Claims(NamedTuple):
    """Who would claim an edge for the winner."""

    uncorrected: bool  # a test of its validation figure, as if it were the only try
    corrected: bool  # the deflated Sharpe ratio, or the test of superior predictive ability
    own: bool  # its own verdict on the test split
    verdict: bool


def of_strategies(seed, trials=30, epochs=5, days=750, skill=0.0, skilled=1):
    """Free backtests of random positions, which are held for five days.

    The first `skilled` trials have the annual Sharpe ratio `skill` at every epoch.
    """
    rng, tries = np.random.default_rng([2, seed]), trials * epochs
    moves = simulated(2 * seed, "long", days).gross
    daily = rng.choice([-1, 1], (tries, days // 5)).repeat(5, axis=1) * moves
    daily[: skilled * epochs] += VOLATILITY * skill / np.sqrt(252)
    best = int(daily.sum(axis=1).argmax())
    test = simulated(2 * seed + 1, "random", days, skill=skill * (best < skilled * epochs))
    passed = discount_strategy(daily[best], 252, Tries(trials, tries)).passed
    return _claims(daily[best], 1, passed, Backtest("net", test).outcome, trials)


def of_forecasters(seed, trials=30, epochs=1, times=750, horizon=5, edge=0.0, skilled=1):
    """As in `contest`: all err as much as the baseline, but the skilled by `edge` less."""
    rng, length = np.random.default_rng([3, seed]), times + horizon
    volatility = np.exp(0.4 * persistent(rng, length, 0.98))
    returns = volatility * rng.standard_t(5, length) * np.sqrt(0.6)
    actual = sliding_window_view(returns[1:], horizon).cumsum(axis=1)
    scale = volatility[:times, None, None] * np.sqrt(np.arange(1, horizon + 1))[:, None]

    def losses(error):
        level, size = error * persistent(rng, (2, times), 0.9)[..., None, None]
        return pinball(actual, scale * (level + np.exp(size) * SHAPE), QUANTILES).mean(axis=1)

    errors = [0.3 * (1 - edge * (index < skilled)) for index in range(trials)]
    kept = np.column_stack([min((losses(e) for _ in range(epochs)), key=sum) for e in errors])
    order, baseline = kept.sum(axis=0).argsort(), losses(0.3)
    aligned = AlignedLosses(kept[:, order], horizon, baseline, "GARCH")
    passed = discount_forecasts(aligned, Tries(trials, trials * epochs), trials).passed
    own = contest(seed, times, horizon=horizon, edge=edge * (order[0] < skilled)).outcome
    return _claims(baseline - kept[:, order[0]], horizon, passed, own, trials)


def _claims(gain, overlap, passed, own, trials):
    outcome, _ = best_of_many(own, [own], passed, Tries(trials, trials))
    return Claims(mean_of(gain, overlap).is_positive, passed, own == "better", outcome == "better")


def shares(simulate, cases, **settings):
    return Claims(*np.mean([simulate(seed, **settings) for seed in range(cases)], axis=0))
