"""Whether the best of many tries is better than luck would have made it."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from trainshed.market.backtest.performance import sharpe
from trainshed.market.timeline import Floats
from trainshed.report.significance import LEVEL, long_run_variance

RESAMPLES = 1000


class Deflated(NamedTuple):
    """The Sharpe ratios are annual."""

    sharpe: float
    luck: float  # the best that as many tries without skill are expected to reach
    probability: float  # the deflated Sharpe ratio


def expected_best(tries: int) -> float:
    """The expected maximum of independent standard normal values."""
    if tries < 2:
        return 0.0
    near, far = ndtri(1 - 1 / tries), ndtri(1 - 1 / (tries * math.e))
    return float((1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(
    ratio: float, periods: float, tries: int, variance: float, skew: float, kurtosis: float
) -> float:
    """Bailey and López de Prado (2014). `ratio` and the tries' `variance` are not annualised."""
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


def superiority(baseline: Floats, losses: Floats, overlap: int) -> float:
    """Hansen's (2005) p-value that no column of `losses` [times, tries] beats the baseline.

    It is not studentised, so that its statistic is the lead of the very try that is ranked first.
    That costs power, but scaling each column by its own estimated deviation did not keep the level.
    """
    from arch.bootstrap import SPA

    block = _block(len(losses), overlap)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of equal columns
        test = SPA(baseline, losses, block, RESAMPLES, studentize=False, seed=0)
        test.compute()
    return (1 + RESAMPLES * float(test.pvalues["consistent"])) / (1 + RESAMPLES)  # never 0


def confidence_set(losses: Floats, overlap: int) -> list[bool]:
    """Which columns cannot be told from the best (Hansen, Lunde and Nason, 2011)."""
    from arch.bootstrap import MCS

    distinct, which = np.unique(losses, axis=1, return_inverse=True)  # it cannot take twins
    if distinct.shape[1] < 2:
        return [True] * losses.shape[1]
    test = MCS(distinct, LEVEL, RESAMPLES, _block(len(losses), overlap), seed=0)
    test.compute()
    return [index in test.included for index in which.ravel().tolist()]


def _block(times: int, overlap: int) -> int:
    return max(round(math.sqrt(times)), 2 * overlap)
