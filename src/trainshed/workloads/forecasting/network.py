"""What every forecasting network takes and gives."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from trainshed.config.parts import Settings


@dataclass(frozen=True)
class Sizes:
    """The sizes that come from the data."""

    context: int
    horizon: int
    observed: int
    known: int
    categories: tuple[int, ...]  # how many values each static category has; at least one category
    static_reals: int
    quantiles: int  # odd; the middle one is the median


class Inputs(NamedTuple):
    """A batch of windows. Real inputs are scaled to about unit variance."""

    observed: Tensor  # [batch, context, observed]; column 0 is the target's own history
    known: Tensor  # [batch, context + horizon, known]; at least one column
    categories: Tensor  # [batch, len(categories)], int64
    static_reals: Tensor  # [batch, static_reals]; may have no column
    elapsed: Tensor  # [batch, context]: time since the row before, in the data's usual intervals


class Forecaster(nn.Module):
    """Base of the networks: `Network(config, sizes)` maps `Inputs` to scaled quantiles.

    The output is [batch, horizon, quantiles] and never decreases along its last axis.
    """

    Config: ClassVar[type[Settings]]
    # A name, so that checking a config does not import Lightning.
    workload: ClassVar[str] = "trainshed.workloads.forecasting.workload.Forecasting"
    launch_bound: ClassVar[bool] = False  # a loop of tiny kernels; see engine/compiling.py

    def explain(self, inputs: Inputs) -> dict[str, Tensor]:
        """What the network attends to, for each window; most networks have nothing to show."""
        return {}
