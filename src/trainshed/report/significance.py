"""Whether the mean of a dependent series differs from zero: the test behind the verdicts.

On the differences between two forecasters' losses it is the test of Diebold and Mariano (1995).
"""

import math
from typing import NamedTuple

import numpy as np

from trainshed.market.timeline import Floats

LEVEL = 0.05  # two-sided, so a method with no edge is called better in about 2.5% of cases
LEAST_TIMES, LEAST_STRETCHES = 30, 10


class Estimate(NamedTuple):
    """A mean, its 95% interval, and the two-sided p-value of a true mean of zero."""

    mean: float
    low: float
    high: float
    p_value: float

    @property
    def is_positive(self) -> bool:
        return self.low > 0

    @property
    def is_negative(self) -> bool:
        return self.high < 0

    def over(self, unit: float) -> "Estimate":
        """The same estimate as a share of `unit`, which is not negative."""
        with np.errstate(divide="ignore", invalid="ignore"):
            mean, low, high = np.divide(self[:3], unit).tolist()
        return Estimate(mean, low, high, self.p_value)


def times_needed(overlap: int) -> int:
    return max(LEAST_TIMES, LEAST_STRETCHES * overlap)


def mean_of(series: Floats, overlap: int = 1) -> Estimate:
    """`series` has one value for each time, and each value covers the next `overlap` times.

    The variance is Newey and West's. Loss differences cluster as volatility does, so the
    bandwidth is long, and the noise that this adds is paid for with few degrees of freedom.
    A series too short to test gets no interval and no p-value.
    """
    from scipy.special import stdtr, stdtrit  # slow to import, and training need not wait for it

    count, mean = len(series), float(np.mean(series))
    if count < times_needed(overlap):
        return Estimate(mean, math.nan, math.nan, math.nan)
    bandwidth = max(math.ceil(1.3 * math.sqrt(count)), 3 * overlap)
    # Harvey, Leybourne and Newbold (1997)
    correction = (count + 1 - 2 * overlap + overlap * (overlap - 1) / count) / count
    error = math.sqrt(long_run_variance(series, bandwidth) / count / correction)
    if not error:
        return Estimate(mean, mean, mean, float(mean == 0))
    freedom = 1.5 * count / bandwidth  # of a Bartlett window
    reach = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    return Estimate(mean, mean - reach, mean + reach, float(2 * stdtr(freedom, -abs(mean) / error)))


def long_run_variance(series: Floats, bandwidth: int) -> float:
    """Autocovariances under Bartlett's weights, as the squares of sums over a sliding window."""
    totals = np.pad(series - np.mean(series), bandwidth).cumsum()
    sums = totals[bandwidth:] - totals[:-bandwidth]
    return float(sums @ sums) / (len(series) * bandwidth)


def p_text(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"
