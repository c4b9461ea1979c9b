"""What turns a sequence encoder into a forecaster: the way in, and the way out to the horizon."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainshed.layers.dropout import Dropout


class StaticEmbedding(nn.Module):
    """One vector [batch, width] for all of a window's static inputs."""

    def __init__(self, categories: tuple[int, ...], reals: int, width: int) -> None:
        super().__init__()
        self.categories = nn.ModuleList(nn.Embedding(count, width) for count in categories)
        self.reals = nn.Linear(reals, width, bias=False) if reals else None
        for weight in self.categories.parameters():
            nn.init.normal_(weight, std=0.02)  # series start alike, and differ as the data demand

    def forward(self, categories: Tensor, reals: Tensor) -> Tensor:
        parts = [embed(categories[:, i]) for i, embed in enumerate(self.categories)]
        total = sum(parts[1:], parts[0])
        return total if self.reals is None else total + self.reals(reals)


class HorizonDecoder(nn.Module):
    """Features for every step of the horizon at once, from a summary of the past.

    A step sees its own known inputs and the mean of the steps up to it, since a return over
    several bars depends on all their times of day. It sees nothing later.
    """

    def __init__(self, width: int, known: int, horizon: int, dropout: float) -> None:
        super().__init__()
        self.summary = nn.Linear(width, width, bias=False)
        self.known = nn.Linear(known, width, bias=False)
        self.step = nn.Parameter(0.02 * torch.randn(horizon, width))
        self.dropout = Dropout(dropout)
        self.hidden = nn.Linear(2 * width, width)
        self.output = nn.Linear(width, width)

    def forward(self, summary: Tensor, static: Tensor, known: Tensor) -> Tensor:
        """Two [batch, width] and [batch, horizon, known] to [batch, horizon, width]."""
        window = self.summary(self.dropout(summary)) + static
        x = window.unsqueeze(1) + self.known(known) + self.step
        own = F.silu(x)
        so_far = own.cumsum(1) / torch.arange(1, x.shape[1] + 1, device=x.device).unsqueeze(-1)
        return x + self.output(self.dropout(F.silu(self.hidden(torch.cat([own, so_far], -1)))))
