"""Temporal Fusion Transformer (Lim, Arik, Loeff and Pfister, 2021; arXiv:1912.09363)."""

from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.layers.dropout import Dropout
from trainshed.layers.quantiles import QuantileHead
from trainshed.workloads.forecasting.network import Forecaster, Inputs, Sizes


class GateAddNorm(nn.Module):
    """LayerNorm(skip + GLU(x)): the gate lets the network leave out whatever produced x."""

    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.gate = nn.Linear(width, 2 * outputs)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.norm(skip + F.glu(self.gate(self.dropout(x))))


class GRN(nn.Module):
    """Gated residual network (equations 2 to 5)."""

    def __init__(
        self, inputs: int, width: int, outputs: int, dropout: float, *, context: bool = False
    ) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.context = nn.Linear(width, width, bias=False) if context else None
        self.second = nn.Linear(width, width)
        self.skip = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)
        self.merge = GateAddNorm(width, outputs, dropout)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.finish(self.first(x), self.skip(x), context)

    def finish(self, hidden: Tensor, skip: Tensor, context: Tensor | None = None) -> Tensor:
        if self.context is not None:
            hidden = hidden + self.context(context).unsqueeze(1)
        return self.merge(self.second(F.elu(hidden)), skip)


class VariableSelection(nn.Module):
    """Weighs the variables, each transformed by its own GRN (equations 6 to 8)."""

    def __init__(self, variables: int, width: int, dropout: float, *, context: bool) -> None:
        super().__init__()
        self.select = GRN(variables * width, width, variables, dropout, context=context)
        self.transforms = nn.ModuleList(GRN(width, width, width, dropout) for _ in range(variables))

    def forward(self, embedded: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        weights = self.select(embedded.flatten(-2), context).softmax(-1)
        parts = zip(self.transforms, embedded.unbind(-2), weights.split(1, -1), strict=True)
        return sum(weight * grn(x) for grn, x, weight in parts), weights  # type: ignore[return-value]


class InterpretableAttention(nn.Module):
    """Heads share their values, so their mean weights say what was used (equations 13 to 16)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width // heads, bias=False)
        self.output = nn.Linear(width // heads, width, bias=False)

    def forward(self, x: Tensor, horizon: int) -> tuple[Tensor, Tensor]:
        length = x.shape[1]
        query = self.query(x[:, -horizon:]).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        key = self.key(x).unflatten(-1, (self.heads, -1)).permute(0, 2, 3, 1)
        later = query.new_full((horizon, length), -torch.inf).triu(length - horizon + 1)
        weights = (query * query.shape[-1] ** -0.5 @ key + later).softmax(-1).mean(1)
        return self.output(weights @ self.value(x)), weights


class TFT(Forecaster):
    class Config(Settings):
        width: int = Field(32, ge=2)
        heads: PositiveInt = 4
        lstm_layers: PositiveInt = 1
        dropout: float = Field(0.1, ge=0, lt=1)
        linear_path: bool = False

        @model_validator(mode="after")
        def heads_divide_width(self) -> Self:
            if self.width % self.heads:
                raise ValueError(
                    f"model.heads={self.heads} must divide model.width={self.width}: "
                    f"set model.width={self.width + -self.width % self.heads}"
                )
            return self

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        width, dropout = config.width, config.dropout
        statics = len(sizes.categories) + sizes.static_reals
        reals = sizes.static_reals + sizes.observed + sizes.known
        self.categories = nn.ModuleList(nn.Embedding(n, width) for n in sizes.categories)
        self.slope = nn.Parameter(torch.empty(reals, width).uniform_(-1, 1))
        self.offset = nn.Parameter(torch.empty(reals, width).uniform_(-1, 1))
        self.select_static = VariableSelection(statics, width, dropout, context=False)
        self.select_past = VariableSelection(
            sizes.observed + sizes.known, width, dropout, context=True
        )
        self.select_future = VariableSelection(sizes.known, width, dropout, context=True)
        self.contexts = nn.ModuleList(GRN(width, width, width, dropout) for _ in range(4))
        self.encoder = nn.LSTM(width, width, config.lstm_layers, batch_first=True)
        self.decoder = nn.LSTM(width, width, config.lstm_layers, batch_first=True)
        self.after_lstm = GateAddNorm(width, width, dropout)
        self.enrich = GRN(width, width, width, dropout, context=True)
        self.attention = InterpretableAttention(width, config.heads)
        self.after_attention = GateAddNorm(width, width, dropout)
        self.feed_forward = GRN(width, width, width, dropout)
        self.after_block = GateAddNorm(width, width, 0)
        self.head = QuantileHead(
            width, sizes.quantiles, sizes.context, sizes.horizon, linear_path=config.linear_path
        )

    def forward(self, inputs: Inputs) -> Tensor:
        return self.fuse(inputs)[0]

    def explain(self, inputs: Inputs) -> dict[str, Tensor]:
        return {name: weights.mean(1) for name, weights in self.fuse(inputs)[1].items()}

    def fuse(self, inputs: Inputs) -> tuple[Tensor, dict[str, Tensor]]:
        context, horizon = self.sizes.context, self.sizes.horizon
        n, k = self.sizes.static_reals, self.sizes.known
        codes = zip(self.categories, inputs.categories.split(1, -1), strict=True)
        reals = inputs.static_reals[..., None] * self.slope[:n] + self.offset[:n]
        static, static_weights = self.select_static(
            torch.cat([*(e(c) for e, c in codes), reals], 1)
        )
        selection, enrichment, hidden, cell = (grn(static) for grn in self.contexts)

        past = torch.cat([inputs.observed, inputs.known[:, :context]], -1)
        past, past_weights = self.select_past(
            past[..., None] * self.slope[n:] + self.offset[n:], selection
        )
        future, future_weights = self.select_future(
            inputs.known[:, context:, :, None] * self.slope[-k:] + self.offset[-k:], selection
        )
        layers = self.encoder.num_layers
        encoded, state = self.encoder(
            past, (hidden.repeat(layers, 1, 1), cell.repeat(layers, 1, 1))
        )
        decoded, _ = self.decoder(future, state)
        local = self.after_lstm(torch.cat([encoded, decoded], 1), torch.cat([past, future], 1))

        enriched = self.enrich(local, enrichment)
        attended, attention = self.attention(enriched, horizon)
        x = self.feed_forward(self.after_attention(attended, enriched[:, context:]))
        x = self.after_block(x, local[:, context:])
        return self.head(x, inputs.observed[..., 0]), {
            "static": static_weights[:, None],
            "past": past_weights,
            "future": future_weights,
            "attention": attention,
        }
