"""Numbers that stand for a missing value, such as -9999."""

import numpy as np

from trainshed.tables.arrays import Floats, Mask
from trainshed.tables.timeline import Timeline

_NINES = [10.0**digits - step for digits in range(2, 10) for step in (1, 0.1, 0.01, 0.001)]
_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]  # of whole numbers' types
_SIZES = np.array([*_NINES, 7777, 8888, *_LIMITS], np.float32)
_HUGE = 1e20  # and beyond: the fill values of NetCDF, GRIB and single precision
_LEAST_POSITIVE, _LEAST_DISTINCT = 999, 10  # 99.99, or 999 beside a few others, may be a price
_RANGES_BELOW, _RANGES_ABOVE = 0.5, 3


def placeholders(values: Floats, timeline: Timeline) -> Mask:
    """Such a number is true where the rest of its series comes near it."""
    sizes = np.abs(values)
    suspect = np.isin(sizes.clip(max=_HUGE).astype(np.float32), _SIZES) | (sizes >= _HUGE)
    suspect &= (values < 0) | (values >= _LEAST_POSITIVE)
    found = np.zeros(len(values), bool)
    for _, rows in timeline.spans() if suspect.any() else ():
        own, marked = values[rows], suspect[rows]
        if marked.any() and len(rest := np.unique(own[~marked & np.isfinite(own)])):
            low, high = rest[0], rest[-1]
            reach = max(high - low, abs(low), abs(high))
            below = own < (0 if low >= 0 else low - _RANGES_BELOW * reach)
            above = (own > high + _RANGES_ABOVE * reach) & (len(rest) >= _LEAST_DISTINCT)
            found[rows] = marked & (below | above)
    return found
