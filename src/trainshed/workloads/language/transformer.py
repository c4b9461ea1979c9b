"""A decoder-only transformer (Radford et al. 2019), in today's form.

Departures from that paper: rotary positions (Su et al. 2021) on half of each head, normalised
queries and keys, squared ReLU (So et al. 2021), no biases, and branches that start at zero. Each
key is blended with the one before it (after Xu et al. 2024, who shift the values too): one layer
can then find what followed the current token earlier, which takes two layers long to learn.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.errors import UserError

_SLOWEST_TURN = 1_000  # about the positions that the slowest rotation takes for a radian
_SHARPNESS = 12  # times the cosine of query and key; the usual scale is too soft to pick one token


@dataclass
class KeyValueCache:
    """One layer's key-value cache, (batch, heads, positions, head width)."""

    keys: Tensor | None = None
    values: Tensor | None = None
    last_key: Tensor | None = None  # before blending and rotation

    def __len__(self) -> int:
        return 0 if self.keys is None else self.keys.shape[2]

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys, values = torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        self.keys, self.values = keys, values
        return keys, values


class Transformer(nn.Module):
    workload: ClassVar[str] = "trainshed.workloads.language.workload.LanguageModelling"

    class Config(Settings):
        width: int = Field(ge=4, le=16_384)
        layers: int = Field(ge=1, le=256)
        heads: int = Field(ge=1)
        dropout: float = Field(ge=0, lt=1)

        @model_validator(mode="after")
        def _heads_fit(self) -> Self:
            if self.width % (4 * self.heads):
                raise ValueError("model.width must be a multiple of 4 times model.heads")
            return self

    @staticmethod
    def check(config: RunConfig) -> None:
        if config.refit:
            raise UserError("A language model has no refit. Hold out less with data.split.")

    def __init__(self, config: Config, vocabulary: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(vocabulary, config.width)  # also the output layer
        nn.init.normal_(self.embedding.weight, std=0.5 * config.width**-0.5)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width, bias=False)

    def forward(self, tokens: Tensor, cache: list[KeyValueCache] | None = None) -> Tensor:
        """(batch, time) to logits (batch, time, vocabulary). A cache is continued and extended."""
        cache = cache or self.empty_cache()
        positions = len(cache[0]) + torch.arange(tokens.shape[1], device=tokens.device)
        turns = rotations(positions, self.config.width // self.config.heads)
        x = normalised(self.embedding(tokens))
        for block, past in zip(self.blocks, cache, strict=True):
            x = block(x, turns, past)
        return F.linear(self.norm(x), self.embedding.weight)

    def empty_cache(self) -> list[KeyValueCache]:
        return [KeyValueCache() for _ in self.blocks]


class Block(nn.Module):
    def __init__(self, config: Transformer.Config) -> None:
        super().__init__()
        self.attention = Attention(config.width, config.heads)
        self.up = nn.Linear(config.width, 4 * config.width, bias=False)
        self.down = nn.Linear(4 * config.width, config.width, bias=False)
        self.dropout = nn.Dropout(config.dropout)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, turns: Tensor, past: KeyValueCache) -> Tensor:
        x = x + self.dropout(self.attention(normalised(x), turns, past))
        return x + self.dropout(self.down(self.up(normalised(x)).relu().square()))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.shift = nn.Parameter(torch.linspace(0, 1, heads).repeat_interleave(width // heads))
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor, turns: Tensor, past: KeyValueCache) -> Tensor:
        key = self.key(x)
        first = torch.zeros_like(key[:, :1]) if past.last_key is None else past.last_key
        past.last_key = key[:, -1:]
        key = key + self.shift.to(key.dtype) * (torch.cat([first, key[:, :-1]], 1) - key)

        q, k, v = (y.unflatten(2, (self.heads, -1)) for y in (self.query(x), key, self.value(x)))
        q, k = (rotated(normalised(y), turns).to(v.dtype) for y in (q, k))
        earlier = len(past)
        k, v = past.extend(k.transpose(1, 2), v.transpose(1, 2))
        visible = x.new_ones(x.shape[1], len(past)).tril(earlier).bool() if earlier else None
        y = F.scaled_dot_product_attention(
            q.transpose(1, 2), k, v, visible, is_causal=not earlier, scale=_SHARPNESS / q.shape[-1]
        )
        return self.out(y.transpose(1, 2).flatten(2))


def normalised(x: Tensor) -> Tensor:
    """Layer norm, because on a CPU it is one kernel and RMS norm is several."""
    return F.layer_norm(x, x.shape[-1:])


def rotations(positions: Tensor, head_width: int) -> Tensor:
    """(time, 1, head width / 2) unit complex numbers. Half stay 1, to match by content alone."""
    speeds = _SLOWEST_TURN ** -torch.linspace(0, 1, head_width // 4, device=positions.device)
    angles = positions[:, None, None] * torch.cat([speeds, torch.zeros_like(speeds)])
    return torch.polar(torch.ones_like(angles), angles)


def rotated(x: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of channels of (batch, time, heads, head width)."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)
