"""What every forecasting network takes and gives."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.workloads.forecasting.model import WORKLOAD, Sizes

__all__ = ["Forecaster", "Inputs", "Sizes"]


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
    workload: ClassVar[str] = WORKLOAD
    launch_bound: ClassVar[bool] = False  # a loop of tiny kernels; see engine/compiling.py

    def explain(self, inputs: Inputs) -> dict[str, Tensor]:
        """What the network attends to, for each window; most networks have nothing to show."""
        return {}
