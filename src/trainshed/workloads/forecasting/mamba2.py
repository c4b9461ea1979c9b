"""Mamba-2 (Dao and Gu, 2024, "Transformers are SSMs"; arXiv:2405.21060), in plain PyTorch.

The blocks are the paper's, with one group: all heads share B and C. Departures:
- A linear layer on the real inputs, plus the static embedding, stands for the token embedding.
- The last position's output goes to a horizon decoder and a quantile head, not to a vocabulary.
- Each block's output passes through dropout.
- `linear_path` adds a linear map of the target's history to the forecast.

Two rearrangements change no result: the input projection is kept in parts, and the last block
computes its last position only.
"""

import math
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.layers.dropout import Dropout
from trainshed.layers.horizon import HorizonDecoder, StaticEmbedding
from trainshed.layers.precision import full_precision
from trainshed.layers.quantiles import QuantileHead
from trainshed.workloads.forecasting.network import Forecaster, Inputs, Sizes

CHUNK = 16  # changes the speed, not the result
CONVOLUTION = 4
EXPAND = 2
EPSILON = 1e-5


def decay(log: Tensor) -> Tensor:
    """exp(log), kept clear of slow denormals, and of overflow where a mask will discard it."""
    return F.hardtanh(log, -50.0, 20.0).exp()


def ssd(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, chunk: int = CHUNK) -> Tensor:
    """y_t = C_t h_t, where h_t = exp(dt_t A) h_{t-1} + dt_t B_t x_t, by chunks (section 6).

    x and y are [batch, time, heads, head_width], dt is [batch, time, heads], A is [heads], and B
    and C are [batch, time, state].
    """
    length = x.shape[1]
    x, dt, B, C = (in_chunks(t, chunk) for t in (x, dt, B, C))
    log = (dt * A).cumsum(2)  # the decay since the chunk's start: [batch, chunks, chunk, heads]
    # Input j reaches position i with the factor exp(log[i] - origin[j]), which includes its dt.
    origin = log - dt.clamp(min=1e-30).log()

    # Within a chunk the model is masked attention, whose scores all heads share.
    factors = decay(log.mT.contiguous().unsqueeze(-1) - origin.mT.contiguous().unsqueeze(-2))
    scores = (C @ B.mT).tril().unsqueeze(2) * factors
    within = (scores @ x.transpose(2, 3)).transpose(2, 3)

    # Between chunks it is a recurrence, with one step for each chunk.
    total = log[:, :, -1:]
    added = B.mT @ (x * decay(total - origin).unsqueeze(-1)).flatten(3)
    entering = carry(added.unflatten(3, x.shape[3:]), decay(total).unsqueeze(-1))
    carried = (C @ entering.flatten(3)).unflatten(3, x.shape[3:]) * decay(log).unsqueeze(-1)

    y = (carried + within).flatten(1, 2)
    return y[:, :length] if length % chunk else y


def in_chunks(x: Tensor, chunk: int) -> Tensor:
    """[batch, time, ...] to [batch, chunks, chunk, ...], with zeros at the end."""
    if missing := -x.shape[1] % chunk:
        x = F.pad(x, (0, 0) * (x.ndim - 2) + (0, missing))
    return x.unflatten(1, (-1, chunk))


def carry(added: Tensor, kept: Tensor) -> Tensor:
    """The state entering each chunk, from what each adds and the share of the old that it keeps."""
    steps = list(zip(added.unbind(1), kept.unbind(1), strict=True))
    states = [torch.zeros_like(added[:, 0])]
    for add, keep in steps[:-1]:
        states.append(torch.addcmul(add, keep, states[-1]))
    return torch.stack(states, 1)


def ssd_last(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """The last position of `ssd`, which is one row of attention: [batch, 1, heads, head_width]."""
    log = dt * A
    later = log.flip(1).cumsum(1).flip(1) - log  # summed from the end, where precision matters
    weights = (B @ C[:, -1:].mT) * dt * decay(later)
    # Every head's weights on every head's x is more arithmetic, but one product and no copy.
    pairs = (weights.mT @ x.flatten(2)).unflatten(2, x.shape[2:])
    return (pairs * torch.eye(len(A), device=x.device).unsqueeze(-1)).sum(1, keepdim=True)


class ConvolvedProjection(nn.Module):
    """A linear layer, a causal depthwise convolution and SiLU, on [batch, time, channels]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.convolution = nn.Conv2d(outputs, outputs, (CONVOLUTION, 1), groups=outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(F.pad(x, (0, 0, CONVOLUTION - 1, 0)))
        # Seen as an image of width 1, x is already channels-last, so nothing is copied.
        image = x.unsqueeze(2).permute(0, 3, 1, 2)
        return F.silu(self.convolution(image).permute(0, 2, 3, 1).squeeze(2))


class NormedLinear(nn.Module):
    """RMSNorm and then a linear layer, with the norm's factors moved to the narrower side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(inputs))
        self.linear = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mean_square = (x * x).sum(-1, keepdim=True) / x.shape[-1]
        return F.linear(x, self.linear.weight * self.gain) * (mean_square + EPSILON).rsqrt()


class Block(nn.Module):
    """The Mamba-2 block (figure 6) with its norm and residual, on [batch, time, width]."""

    def __init__(self, width: int, state: int, head_width: int, dropout: float) -> None:
        super().__init__()
        inner = EXPAND * width
        heads = inner // head_width
        self.norm = nn.RMSNorm(width, EPSILON)
        self.z = nn.Linear(width, inner, bias=False)
        self.x = ConvolvedProjection(width, inner)
        self.BC = ConvolvedProjection(width, 2 * state)
        self.dt = nn.Linear(width, heads)
        self.A_log = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        self.D = nn.Parameter(torch.ones(heads))
        self.output = NormedLinear(inner, width)
        self.dropout = Dropout(dropout)
        with torch.no_grad():  # steps start log-uniform from 0.001 to 0.1, after softplus
            self.dt.bias.uniform_(math.log(1e-3), math.log(0.1)).exp_().expm1_().log_()

    def forward(self, residual: Tensor, *, last_only: bool = False) -> Tensor:
        u = self.norm(residual)
        x = self.x(u).unflatten(-1, (len(self.D), -1)).to(u)
        B, C = self.BC(u).to(u).chunk(2, -1)
        with full_precision(u):  # errors in the decay add up over time
            dt, A = F.softplus(self.dt(u)), -self.A_log.exp()
            y = (ssd_last if last_only else ssd)(x, dt, A, B, C)
        if last_only:
            residual, u, x = residual[:, -1:], u[:, -1:], x[:, -1:]
        y = torch.addcmul(y, x, self.D.unsqueeze(-1)).flatten(2)
        return residual + self.dropout(self.output(y * F.silu(self.z(u))))


class Mamba2(Forecaster):
    """A stack of Mamba-2 blocks reads the context; its last output is decoded to the horizon."""

    class Config(Settings):
        width: PositiveInt = 32
        layers: PositiveInt = 2
        state: PositiveInt = 16
        head_width: PositiveInt = 16
        dropout: float = Field(0.1, ge=0, lt=1)
        linear_path: bool = False

        @model_validator(mode="after")
        def heads_fill_the_block(self) -> Self:
            if EXPAND * self.width % self.head_width:
                raise ValueError(
                    f"model.head_width={self.head_width} must divide twice "
                    f"model.width={self.width}: "
                    f"set model.width={self.width + -self.width % self.head_width}"
                )
            return self

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        width = config.width
        self.static = StaticEmbedding(sizes.categories, sizes.static_reals, width)
        self.embed = nn.Linear(sizes.observed + sizes.known, width)
        self.blocks = nn.ModuleList(
            Block(width, config.state, config.head_width, config.dropout)
            for _ in range(config.layers)
        )
        self.norm = nn.RMSNorm(width, EPSILON)
        self.decoder = HorizonDecoder(width, sizes.known, sizes.horizon, config.dropout)
        self.head = QuantileHead(
            width, sizes.quantiles, sizes.context, sizes.horizon, linear_path=config.linear_path
        )

    def forward(self, inputs: Inputs) -> Tensor:
        past, future = inputs.known.split([self.sizes.context, self.sizes.horizon], 1)
        static = self.static(inputs.categories, inputs.static_reals)
        x = self.embed(torch.cat([inputs.observed, past], -1)) + static.unsqueeze(1)
        features = self.decoder(self.encode(x), static, future)
        return self.head(features, inputs.observed[..., 0])

    def encode(self, x: Tensor) -> Tensor:
        """[batch, time, width] to the last position's output, [batch, width]."""
        for block in self.blocks:
            x = block(x, last_only=block is self.blocks[-1])
        return self.norm(x.squeeze(1))
