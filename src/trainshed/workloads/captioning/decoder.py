"""A transformer decoder (Vaswani et al., 2017) that attends to an image's regions.

Departures: norms come before each layer; there is no encoder beyond a projection of the frozen
features, which are standardised on the training images; regions have learnt positions.
Captions are written by beam search.
"""

import math
from typing import ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.layers.dropout import Dropout
from trainshed.workloads.captioning.dataset import END, PAD, START, UNKNOWN, CaptionerSizes

KeysValues = Tensor  # [2, batch, heads, places, head width]


class Captioner(nn.Module):
    workload: ClassVar[str] = "trainshed.workloads.captioning.workload.Captioning"

    class Config(Settings):
        width: int = Field(ge=2, le=4096)
        layers: int = Field(ge=1, le=48)
        heads: int = Field(ge=1)
        dropout: float = Field(ge=0, lt=1)
        beam_size: int = Field(ge=1, le=64)

        @model_validator(mode="after")
        def _heads_divide_width(self) -> Self:
            if self.width % (2 * self.heads):
                raise ValueError("model.width must be a multiple of twice model.heads")
            return self

    centre: Tensor
    spread: Tensor

    def __init__(self, config: Config, sizes: CaptionerSizes) -> None:
        super().__init__()
        width = config.width
        self.register_buffer("centre", torch.zeros(sizes.features))
        self.register_buffer("spread", torch.ones(sizes.features))
        self.project = nn.Sequential(nn.Linear(sizes.features, width), nn.GELU())
        self.places = nn.Parameter(torch.randn(sizes.regions, width))
        self.image_norm = nn.LayerNorm(width)
        self.embedding = nn.Embedding(sizes.words, width)
        nn.init.normal_(self.embedding.weight, std=0.5 / math.sqrt(width))
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.bias = nn.Parameter(torch.zeros(sizes.words))
        self.dropout = Dropout(config.dropout)

    def standardise_on(self, features: Tensor) -> None:
        spread, centre = torch.std_mean(features.float().flatten(0, 1), dim=0, correction=0)
        self.centre.copy_(centre)
        # A feature that hardly varies in training must not explode on a new image.
        self.spread.copy_(spread.clamp(min=max(0.1 * spread.mean().item(), 1e-6)))

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        """The state after each token, [batch, length, width]. Padding must come last."""
        states = self._embed(tokens, 0)
        for block, image in zip(self.blocks, self.encode_images(features), strict=True):
            states, _ = block(states, image, None)
        return states

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(self.norm(states), self.embedding.weight, self.bias)

    def encode_images(self, features: Tensor) -> list[KeysValues]:
        """From [images, regions, features], what each block attends to."""
        regions = self.project(self.dropout((features.float() - self.centre) / self.spread))
        regions = self.image_norm(regions + self.places)
        return [block.to_image.keys_values(regions) for block in self.blocks]  # type: ignore[union-attr,operator]

    def step(
        self, images: list[KeysValues], tokens: Tensor, past: list[KeysValues]
    ) -> tuple[Tensor, list[KeysValues]]:
        """Logits after one more token for each beam; `past` is empty at the first."""
        states, present = self._embed(tokens[:, None], past[0].shape[3] if past else 0), []
        for index, block in enumerate(self.blocks):
            states, words = block(states, images[index], past[index] if past else None)
            present.append(words)
        return self.logits(states[:, 0]), present

    def _embed(self, tokens: Tensor, first: int) -> Tensor:
        width, device = self.embedding.embedding_dim, tokens.device
        rates = 10_000.0 ** -(torch.arange(0, width, 2, device=device) / width)
        angles = torch.arange(first, first + tokens.shape[1], device=device)[:, None] * rates
        positions = torch.cat([angles.sin(), angles.cos()], dim=1)
        return self.dropout(self.embedding(tokens) * math.sqrt(width) + positions)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.pairs = nn.Linear(width, width), nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width)

    def keys_values(self, source: Tensor) -> KeysValues:
        return self.pairs(source).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, states: Tensor, source: KeysValues, causal: bool = False) -> Tensor:
        queries = self.query(states).unflatten(2, (self.heads, -1)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(queries, source[0], source[1], is_causal=causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


class _Block(nn.Module):
    def __init__(self, config: Captioner.Config) -> None:
        super().__init__()
        width = config.width
        self.to_words, self.to_image = (_Attention(width, config.heads) for _ in range(2))
        self.mix = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = Dropout(config.dropout)

    def forward(
        self, states: Tensor, image: KeysValues, past: KeysValues | None
    ) -> tuple[Tensor, KeysValues]:
        normed = self.norms[0](states)
        words = self.to_words.keys_values(normed)
        words = words if past is None else torch.cat([past, words], dim=3)
        states = states + self.dropout(self.to_words(normed, words, causal=past is None))
        # An image's beams ask it together, so its keys are never copied.
        asking = self.norms[1](states).view(image.shape[1], -1, states.shape[2])
        states = states + self.dropout(self.to_image(asking, image).view_as(states))
        return states + self.dropout(self.mix(self.norms[2](states))), words


class BestCaptions(NamedTuple):
    tokens: Tensor  # [images, longest + 1]: the words, the end, and padding
    scores: Tensor  # [images]: the mean log probability of the words and the end


@torch.no_grad()
def beam_search(network: Captioner, features: Tensor, beam_size: int, longest: int) -> BestCaptions:
    """The best caption found for each image, of 1 to `longest` known words.

    A caption that ends takes its place in the beam with it, so the search stops after `beam_size`
    of them. A beam of one is greedy, and one as wide as all captions is exhaustive.
    """
    count, device = len(features), features.device
    images, rows = network.encode_images(features), torch.arange(count, device=device)
    totals = torch.full((count, beam_size), -math.inf, device=device)
    totals[:, 0] = 0
    tokens = torch.full((count, beam_size, 1), START, device=device)
    room = torch.full((count, 1), beam_size, device=device)
    best = BestCaptions(
        tokens.new_full((count, longest + 1), PAD), torch.full_like(totals[:, 0], -math.inf)
    )
    past: list[Tensor] = []
    for length in range(longest + 1):
        logits, past = network.step(images, tokens[:, :, -1].flatten(), past)
        steps = _mask_forbidden(logits.float().log_softmax(dim=1), length, longest)
        candidates = totals[:, :, None] + steps.unflatten(0, (count, beam_size))
        totals, chosen = candidates.flatten(1).topk(beam_size)
        totals[torch.arange(beam_size, device=device) >= room] = -math.inf
        parents, words = chosen // steps.shape[1], chosen % steps.shape[1]
        tokens = torch.cat([tokens[rows[:, None], parents], words[:, :, None]], dim=2)
        past = [each[:, (rows[:, None] * beam_size + parents).flatten()] for each in past]

        ended = (words == END) & totals.isfinite()
        scores, beams = (totals.where(ended, -math.inf) / (length + 1)).max(dim=1)
        better = scores > best.scores
        best.scores[better] = scores[better]
        best.tokens[better, : length + 1] = tokens[rows, beams, 1:][better]
        room -= ended.sum(dim=1, keepdim=True)
        totals[ended] = -math.inf
        if not totals.isfinite().any():
            break
    return best


def _mask_forbidden(steps: Tensor, length: int, longest: int) -> Tensor:
    steps[:, [PAD, START, UNKNOWN]] = -math.inf
    if length == 0:
        steps[:, END] = -math.inf
    if length == longest:
        steps[:, UNKNOWN + 1 :] = -math.inf
    return steps
