"""The output layer of the forecasting networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainshed.layers.precision import full_precision


class QuantileHead(nn.Module):
    """A median and positive gaps on either side of it, so that quantiles cannot cross.

    A fresh head gives about the standard normal's quantiles, at even levels from 0.1 to 0.9. With
    `linear_path`, a linear map of the target's history, zero at first, is added to the median.
    """

    def __init__(
        self, width: int, quantiles: int, context: int, horizon: int, *, linear_path: bool
    ) -> None:
        super().__init__()
        self.output = nn.Linear(width, quantiles)
        self.linear_path = nn.Parameter(torch.zeros(horizon, context)) if linear_path else None
        gaps = torch.special.ndtri(torch.linspace(0.1, 0.9, quantiles)).diff()
        with torch.no_grad():
            self.output.weight.mul_(0.05)
            self.output.bias[0] = 0
            self.output.bias[1:] = gaps.expm1().log()  # the inverse of softplus

    def forward(self, features: Tensor, history: Tensor) -> Tensor:
        """[batch, horizon, width] and [batch, context] to [batch, horizon, quantiles]."""
        dtype = self.output.weight.dtype
        # Half precision would round a forecast to two or three digits.
        with full_precision(features):
            raw = self.output(features.to(dtype))
            median, gaps = raw[..., :1], F.softplus(raw[..., 1:])
            if self.linear_path is not None:
                median = median + F.linear(history.to(dtype), self.linear_path).unsqueeze(-1)
            levels = F.pad(gaps, (1, 0)).cumsum(-1)
            return median + (levels - levels.narrow(-1, levels.shape[-1] // 2, 1))
