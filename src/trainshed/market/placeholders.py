"""Numbers that stand for a missing value, such as -9999."""

import numpy as np

from trainshed.market.timeline import Floats, Mask, Timeline

_NINES = [10.0**digits - step for digits in range(2, 10) for step in (1, 0.1, 0.01, 0.001)]
_SIZES = np.array([*_NINES, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1], np.float32)
_HUGE = 1e20  # and beyond: the fill values of NetCDF, GRIB and single precision
_RANGES_AWAY = 3


def placeholders(values: Floats, timeline: Timeline) -> Mask:
    """Such a number is true where the rest of its series comes near it."""
    sizes = np.abs(values)
    suspect = np.isin(sizes.clip(max=_HUGE).astype(np.float32), _SIZES) | (sizes >= _HUGE)
    found = np.zeros(len(values), bool)
    for _, rows in timeline.spans() if suspect.any() else ():
        own, marked = values[rows], suspect[rows]
        rest = own[~marked & np.isfinite(own)]
        if len(rest) and marked.any():
            low, high = rest.min(), rest.max()
            reach = _RANGES_AWAY * max(high - low, abs(low), abs(high))
            below = own < (0 if low >= 0 else low - reach)
            found[rows] = marked & (below | (own > high + reach))
    return found
