"""The Sharpe ratio of daily returns, its interval, and its discount for many tries."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainshed.evaluation.estimates import long_run_variance
from trainshed.tables.arrays import Floats

RESAMPLES = 2000
LEAST_DAYS_FOR_AN_INTERVAL, LEAST_DAYS_FOR_A_VERDICT = 20, 60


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


class Deflated(NamedTuple):
    """The Sharpe ratios are annual."""

    sharpe: float
    luck: float  # the best that as many tries without skill are expected to reach
    probability: float  # the deflated Sharpe ratio


def expected_best(tries: int) -> float:
    """The expected maximum of independent standard normal values."""
    from scipy.special import ndtri  # slow to import, and training need not wait

    if tries < 2:
        return 0.0
    near, far = ndtri(1 - 1 / tries), ndtri(1 - 1 / (tries * math.e))
    return float((1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(
    ratio: float, periods: float, tries: int, variance: float, skew: float, kurtosis: float
) -> float:
    """Bailey and López de Prado (2014). `ratio` and the tries' `variance` are not annualised."""
    from scipy.special import ndtr

    luck = math.sqrt(variance) * expected_best(tries)
    error = math.sqrt((1 - skew * ratio + (kurtosis - 1) / 4 * ratio**2) / (periods - 1))
    return float(ndtr((ratio - luck) / error))


def deflate(daily: Floats, days_a_year: float, tries: int) -> Deflated:
    """The tries' variance is taken to be that of a Sharpe ratio without skill.

    Their observed variance would mislead. Each trial shows only its best epoch, which narrows it,
    and real differences, as in costs, widen it without adding any luck.
    """
    ratio, periods, skew, kurtosis = sharpe(daily, 1), float(len(daily)), 0.0, 3.0
    if ratio:
        scaled = (daily - daily.mean()) / daily.std()
        skew, kurtosis = float(np.mean(scaled**3)), float(np.mean(scaled**4))
        # Days that echo each other count for less.
        periods /= max(1, long_run_variance(scaled, round(len(daily) ** (1 / 3))))
    variance, annual = 1 / (periods - 1), math.sqrt(days_a_year)
    return Deflated(
        ratio * annual,
        math.sqrt(variance) * expected_best(tries) * annual,
        deflated_sharpe(ratio, periods, tries, variance, skew, kurtosis),
    )
