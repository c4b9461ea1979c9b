"""The strategies: functions from what is known at one close to the weights to hold after it.

A weight is a share of the whole capital, and negative for a short position.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainshed.tables.arrays import Floats


@dataclass(frozen=True)
class CrossSection:
    """The symbols that are listed at one close. Each array is a copy, with one value a symbol."""

    time: datetime
    symbols: NDArray[np.str_]
    forecast: Floats  # the median simple return over the horizon
    volatility: Floats  # annual, of the bars up to this close
    fee: Floats  # the cost of one side, as a share of the value traded
    held: Floats  # the weights that were last filled
    share: float  # the weight of a symbol if all in the backtest get the same
    memory: dict[str, Any] = field(default_factory=dict)  # kept from close to close


def threshold(market: CrossSection) -> Floats:
    """Takes a side that pays for getting in and out, and keeps it until the forecast turns."""
    side = np.sign(market.forecast)
    worth_it = (np.abs(market.forecast) > 2 * market.fee) | (side == np.sign(market.held))
    return np.where(worth_it, side, 0) * market.share


def long_short(market: CrossSection, fraction: Annotated[float, Field(gt=0, le=0.5)]) -> Floats:
    """Long the best forecasts and short the worst, with half of the capital on each side."""
    forecast, ordered = market.forecast, np.sort(market.forecast)
    count = max(1, math.floor(fraction * len(forecast) + 1e-9))
    # Equal forecasts are treated alike, so that no symbol is picked for its name.
    best, worst = forecast >= ordered[-count], forecast <= ordered[count - 1]
    long, short = best & ~worst, worst & ~best
    if not (long.any() and short.any()):
        return np.zeros(len(forecast))
    weights: Floats = (long / long.sum() - short / short.sum()) / 2
    return weights


def top_k(
    market: CrossSection,
    k: Annotated[int, Field(ge=1, strict=True)],
    max_turnover: Annotated[float, Field(gt=0, le=1)],
) -> Floats:
    """Holds the best forecasts equally, and replaces only the worst few holdings at a time."""
    is_held = market.held > 0
    order = np.lexsort((~is_held, -market.forecast))  # a tie is no reason to trade
    holdings, others = order[is_held[order]], order[~is_held[order]]
    swaps = max(1, math.floor(max_turnover * k + 1e-9))
    kept = holdings[: max(min(len(holdings), k) - swaps, is_held[order[:k]].sum())]
    chosen = np.concatenate([kept, others[: k - len(kept)]])
    weights = np.zeros(len(order))
    weights[chosen] = 1 / len(chosen)
    return weights


def vol_target(
    market: CrossSection,
    volatility: Annotated[float, Field(gt=0, le=2)],
    max_leverage: Annotated[float, Field(gt=0)],
) -> Floats:
    """Takes the sides that threshold takes, and sizes each position to the same volatility."""
    is_known = market.volatility > 0
    size = np.divide(volatility, market.volatility, np.zeros(len(is_known)), where=is_known)
    weights: Floats = np.sign(threshold(market)) * np.minimum(size, max_leverage) / len(size)
    return weights
