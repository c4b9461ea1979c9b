"""Closed-form continuous-time network (Hasani et al., 2022; arXiv:2106.13898).

The cell is the one in the authors' ncps package, with one backbone layer. Departures:
- The cell's time is log2(1 + elapsed): 1 for the usual interval, and a weekend of minute bars
  does not saturate the gate.
- The static embedding is the first state, and the last state goes to a horizon decoder and a
  quantile head. Dropout acts in the decoder only.
- `linear_path` adds a linear map of the target's history to the forecast.

Three rearrangements change no result: inputs are projected for all times at once, the four heads
are one layer, and tanh is computed through the sigmoid, which is three times as fast on a CPU.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.layers.horizon import HorizonDecoder, StaticEmbedding
from trainshed.layers.precision import full_precision
from trainshed.layers.quantiles import QuantileHead
from trainshed.workloads.forecasting.network import Forecaster, Inputs, Sizes

Form = Literal["default", "no_gate", "mixed_memory"]

GAIN, SLOPE = 1.7159, 0.666  # the backbone's activation is LeCun's GAIN * tanh(SLOPE * x)


class Recurrence(nn.Module):
    """The CfC cell, run over a sequence. With z = backbone(input, state), one step is

        gate = sigmoid(a(z) * time + b(z))
        state = (1 - gate) * tanh(g(z)) + gate * tanh(h(z))

    `no_gate` drops the factor (1 - gate). `mixed_memory` passes the state through an LSTM first.
    Since tanh(x) = 2 sigmoid(2x) - 1, the loop carries u = (state + 1) / 2 and takes sigmoids only.
    """

    def __init__(self, inputs: int, width: int, backbone: int, form: Form) -> None:
        super().__init__()
        self.inputs, self.width, self.gated = inputs, width, form != "no_gate"
        self.backbone = nn.Linear(inputs + width, backbone)
        self.heads = nn.Linear(backbone, 4 * width)  # g, h, a, b
        self.memory = nn.LSTMCell(inputs, width) if form == "mixed_memory" else None
        for weight in (self.backbone.weight, *self.heads.weight.chunk(4)):
            nn.init.xavier_uniform_(weight.detach())
        if self.memory is not None:
            self.memory.bias_ih.detach()[width : 2 * width] += 1  # the forget gate starts open

    def forward(self, x: Tensor, time: Tensor, state: Tensor) -> Tensor:
        """[batch, length, inputs], [batch, length] and the first state to the last state."""
        x, time = x.transpose(0, 1).contiguous(), time.T.unsqueeze(-1)
        weight, bias = 2 * SLOPE * self.backbone.weight, 2 * SLOPE * self.backbone.bias
        recurrent, bias = reading_sigmoids(weight[:, self.inputs :], bias)
        drives = F.linear(x, weight[:, : self.inputs], bias)
        heads, heads_bias = self.heads_for_sigmoids()

        u, cell = (state + 1) / 2, torch.zeros_like(state)
        for x_t, drive, time_t in zip(x.unbind(), drives.unbind(), time.unbind(), strict=True):
            if self.memory is not None:
                state, cell = self.memory(x_t, (2 * u - 1, cell))
                u = (state + 1) / 2
            z = torch.addmm(drive, u, recurrent).sigmoid()
            g, h, a, b = torch.addmm(heads_bias, z, heads).chunk(4, -1)
            g, h, gate = g.sigmoid(), h.sigmoid(), torch.addcmul(b, a, time_t).sigmoid()
            u = torch.lerp(g, h, gate) if self.gated else torch.addcmul(g, h - 0.5, gate)
        return 2 * u - 1

    def heads_for_sigmoids(self) -> tuple[Tensor, Tensor]:
        """The heads with the backbone's gain folded in, and with g and h doubled."""
        ones = torch.ones_like(self.heads.bias[: 2 * self.width])
        scale = torch.cat([2 * ones, ones])
        return reading_sigmoids(GAIN * scale[:, None] * self.heads.weight, scale * self.heads.bias)


def reading_sigmoids(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Turn a linear layer on 2s - 1 into one on s, with its weight laid out for addmm."""
    return (2 * weight).T.contiguous(), bias - weight.sum(1)


class CfC(Forecaster):
    """A CfC reads the context at its real pace; its last state is decoded to the horizon."""

    class Config(Settings):
        width: PositiveInt = 32
        backbone: PositiveInt = 64
        form: Form = "default"
        dropout: float = Field(0.1, ge=0, lt=1)
        linear_path: bool = False

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        width = config.width
        self.static = StaticEmbedding(sizes.categories, sizes.static_reals, width)
        self.recurrence = Recurrence(
            sizes.observed + sizes.known, width, config.backbone, config.form
        )
        self.decoder = HorizonDecoder(width, sizes.known, sizes.horizon, config.dropout)
        self.head = QuantileHead(
            width, sizes.quantiles, sizes.context, sizes.horizon, linear_path=config.linear_path
        )

    def forward(self, inputs: Inputs) -> Tensor:
        past, future = inputs.known.split([self.sizes.context, self.sizes.horizon], 1)
        static = self.static(inputs.categories, inputs.static_reals)
        x = torch.cat([inputs.observed, past], -1).to(static)
        with full_precision(x):  # rounding errors would build up in the state
            state = self.recurrence(x, torch.log2(1 + inputs.elapsed).to(static), static)
        return self.head(self.decoder(state, static, future), inputs.observed[..., 0])
