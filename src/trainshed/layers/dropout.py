"""Dropout that is cheap on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout that spends one random byte on an element, where torch's CPU kernel spends eight.

    The rate is therefore rounded to a multiple of 1/256, on every device alike.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(max(round(256 * rate), 1), 255) if rate else 0  # of a byte's 256 values

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.dropped / 256)
        words = x.new_empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(self.dropped)
        return x * kept.to(x.dtype).mul_(256 / (256 - self.dropped))
