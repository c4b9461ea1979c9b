"""`data.costs`: what one side of a trade costs, as a share of the position's value."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError

from trainshed.config.parts import Settings
from trainshed.market.reading.contracts import parse_contract
from trainshed.tables.arrays import Floats

DEFAULT_BPS = 5.0


class PerContract(Settings):
    tick_size: float = Field(gt=0)  # in points
    point_value: float = Field(gt=0)  # in the currency of `fee`
    ticks: float = Field(1, ge=0)  # half the spread, and slippage
    fee: float = Field(2.5, ge=0)  # broker and exchange


PRESETS = {
    "ES": PerContract(tick_size=0.25, point_value=50),
    "NQ": PerContract(tick_size=0.25, point_value=20),
}
_HOW = (
    f"give auto, basis points (0 to 1000), a preset ({', '.join(PRESETS)}) or a contract's terms, "
    "such as {tick_size:0.25,point_value:50,ticks:1,fee:2.5}"
)

Rate = float | PerContract  # a number is in basis points


def _checked(value: Any) -> Rate | Literal["auto"]:
    if isinstance(value, str) and value.upper() in PRESETS:
        return PRESETS[value.upper()]
    if value == "auto":
        return "auto"
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1000:
        return float(value)
    try:
        return PerContract.model_validate(value)
    except ValidationError:
        raise ValueError(_HOW) from None


Costs = Annotated[Rate | Literal["auto"], BeforeValidator(_checked)]


class CostsConfig(Settings):
    """The one key of `data` that a backtest of stored forecasts reads."""

    costs: Costs = "auto"


def rate_for(costs: Any, symbol: str, *, is_future: bool) -> Rate:
    """`auto` takes a preset only where the bars name contracts: ES is also a share's ticker."""
    if (rate := _checked(costs)) != "auto":
        return rate
    return PRESETS.get(_root(symbol), DEFAULT_BPS) if is_future else DEFAULT_BPS


def shared_terms(costs: Any, symbols: Iterable[str]) -> str | None:
    """A warning if one contract's terms are set against the prices of several markets."""
    roots = sorted(set(map(_root, symbols)))
    if len(roots) < 2 or not isinstance(_checked(costs), PerContract):
        return None
    return (
        f"data.costs applies one contract's terms to {len(roots):,} markets, such as {roots[0]} "
        f"and {roots[1]}. Give basis points or auto, or pick one market with data.symbols."
    )


def _root(symbol: str) -> str:
    contract = parse_contract(symbol)
    return contract.root if contract else symbol.partition(".")[0]


def fees(rate: Rate, price: Floats) -> Floats:
    """`price` is as traded: a tick is another share of an adjusted price."""
    if isinstance(rate, PerContract):
        return (rate.ticks * rate.tick_size + rate.fee / rate.point_value) / price
    return np.full(len(price), rate / 1e4)


def in_words(rate: Rate) -> str:
    if isinstance(rate, PerContract):
        ticks = f"{rate.ticks:g} tick{'' if rate.ticks == 1 else 's'} of {rate.tick_size:g}"
        return f"{ticks} plus {rate.fee:g} for each contract of {rate.point_value:g} a point"
    return f"{rate:g} bp"
