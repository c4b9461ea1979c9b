"""The typed `strategy` group: how a forecaster's forecasts become positions."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from trainshed.config.parts import Settings

THRESHOLD = "trainshed.market.strategies.threshold"
TRADING_KEYS = ("strategy", "data.costs")  # all that a backtest can change
COST_KEYS = ("data.costs", "strategy.borrow")  # assumptions, among which nothing is chosen


def is_among(key: str, keys: tuple[str, ...]) -> bool:
    """Whether it is one of them, or lies under one."""
    return f"{key}.".startswith(tuple(f"{each}." for each in keys))


class StrategyPart(Settings):
    """A function named by `_target_`. The keys that are not declared here are its arguments."""

    model_config = ConfigDict(extra="allow")

    function: str = Field(THRESHOLD, alias="_target_")
    name: str = Field("threshold", min_length=1)
    rebalance: int = Field(1, ge=1, strict=True)  # bars between its decisions
    borrow: float = Field(0, ge=0, le=100_000)  # basis points a year, on short positions

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def _named(tree: Any) -> Any:
    if isinstance(tree, dict) and "_target_" in tree:
        return {"name": str(tree["_target_"]).rpartition(".")[2]} | tree
    if not isinstance(tree, dict | StrategyPart | None):
        raise ValueError("must be a choice in conf/strategy. Lightning's is trainer.strategy.")
    return tree


StrategyOrNone = Annotated[StrategyPart | None, BeforeValidator(_named)]
