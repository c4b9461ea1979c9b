"""The figures of a backtest, for the equal-weight portfolio of its symbols."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainshed.market.backtest.ledger import Ledger
from trainshed.market.timeline import Floats

RESAMPLES = 2000
LEAST_DAYS_FOR_AN_INTERVAL = 20


def figures(ledger: Ledger) -> dict[str, float]:
    """Returns are totals over the tape; Sharpe ratios and turnover are annual."""
    late, sides = ledger.delayed(), ledger.total(ledger.sides)
    low, high = sharpe_interval(ledger.tape.by_day(ledger.net), ledger.tape.days_a_year)
    found = {
        "sharpe": sharpe_of(ledger),
        "sharpe_low": low,
        "sharpe_high": high,
        "net_return": ledger.total(ledger.net),
        "gross_return": ledger.total(ledger.gross),
        "drawdown": float(drawdowns(ledger.tape.by_time(ledger.net)).max()),
        "turnover": sides / ledger.tape.years,
        "exposure": float(np.abs(ledger.position).mean()),
        "break_even_bps": 1e4 * ledger.total(ledger.gross) / sides if sides else math.nan,
        "net_at_double_cost": ledger.total(ledger.net - ledger.cost),
        "net_one_bar_later": late.total(late.net),
    }
    return {name: value for name, value in found.items() if math.isfinite(value)}


def sharpe_of(ledger: Ledger) -> float:
    return sharpe(ledger.tape.by_day(ledger.net), ledger.tape.days_a_year)


def sharpe(daily: Floats, days_a_year: float) -> float:
    """Returns that never vary, such as those of staying flat, score 0."""
    return float(_ratio(daily.mean(), np.mean(daily**2), len(daily))) * math.sqrt(days_a_year)


def sharpe_interval(daily: Floats, days_a_year: float) -> tuple[float, float]:
    """95%, from a circular block bootstrap: blocks keep runs of good, bad and wild days whole."""
    days = len(daily)
    if days < LEAST_DAYS_FOR_AN_INTERVAL:
        return math.nan, math.nan
    length = round(days ** (1 / 3))
    blocks = sliding_window_view(np.concatenate([daily, daily[: length - 1]]), length)
    picks = np.random.default_rng(0).integers(days, size=(RESAMPLES, days // length))
    mean, square = (each.mean(axis=1)[picks].mean(axis=1) for each in (blocks, blocks**2))
    low, high = np.quantile(_ratio(mean, square, days), [0.025, 0.975]) * math.sqrt(days_a_year)
    return float(low), float(high)


def _ratio(mean: Any, square: Any, count: int) -> Floats:
    """The mean over the sample standard deviation, from the means of x and of x squared."""
    variance = (square - mean**2) * count / max(count - 1, 1)
    return mean / np.sqrt(np.where(variance > 1e-12 * square, variance, np.inf))


def drawdowns(returns: Floats) -> Floats:
    """How far the running total lies below its peak, which is at least the start."""
    equity = returns.cumsum()
    return np.maximum.accumulate(np.maximum(equity, 0)) - equity
