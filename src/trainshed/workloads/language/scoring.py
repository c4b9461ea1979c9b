"""Bits per byte of held-out text, for the model and for the n-gram, on the very same tokens."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional as F

from trainshed.config.schema import RunConfig
from trainshed.engine.feeding import send
from trainshed.engine.memory import in_parts
from trainshed.tables.arrays import Floats, Ints, Mask
from trainshed.workloads.language.corpus import PADDING, Corpus, TokenStream
from trainshed.workloads.language.ngram import kneser_ney, seen_before
from trainshed.workloads.language.shards import SPLITS, Split
from trainshed.workloads.language.tokenizer import BOUNDARY, TOKEN, Tokens
from trainshed.workloads.language.transformer import Transformer

SCORED_TOKENS = 1 << 18  # of each source and split
COUNTED_TOKENS = 1 << 23  # of the training split, by the n-gram
HIGHEST_ORDER = 10
COPY_DOUBLINGS = 5  # a run of 2 ** 5 tokens that is in the training text counts as a copy
_COUNTED_RUN = 1 << 12
_TOKENS_A_THREAD = 1024  # in one pass on a CPU, where larger tensors cost more for each token


@dataclass
class Excerpt:
    """The scored text of one source and split: stretches of half a context, evenly spread.

    Each stretch is read after the half context before it, so no token is scored on a cold start.
    """

    source: str
    split: Split
    stream: TokenStream
    stretch: int
    firsts: Ints
    bytes: Ints = field(init=False)  # this and the others: for each stretch
    model: Floats = field(init=False)  # bits
    ngram: Floats = field(init=False)
    copied: Ints = field(init=False)  # bytes

    def __post_init__(self) -> None:
        # How many stretches of the split each scored one stands for.
        self.scale = self.stream.windows(self.stretch) / len(self.firsts)

    def keep(self, stretches: Mask) -> None:
        for name in ("firsts", "bytes", "model", "ngram", "copied"):
            setattr(self, name, getattr(self, name)[stretches])

    def rows(self, lead: int) -> tuple[Ints, Mask]:
        """Each stretch after up to `lead` earlier tokens, and where in its row it lies."""
        starts, length = np.maximum(self.firsts - lead, 0), lead + self.stretch
        rows = np.stack([self.stream.padded(start, length) for start in starts.tolist()])
        offset = np.arange(length) - (self.firsts - starts)[:, None]
        return rows, (offset >= 0) & (offset < self.stretch) & (rows != PADDING)


@dataclass(frozen=True)
class TextScores:
    val: list[Excerpt]
    test: list[Excerpt]
    order: int  # of the n-gram that did best on validation
    counted: float  # the share of the training tokens that it was counted from
    digest: str  # of the scored text


class Limits(NamedTuple):
    stretches: int | None  # of each source and split
    counted: int  # tokens, by the n-gram

    @classmethod
    def of(cls, config: RunConfig, corpus: Corpus, batch_size: int, steps: int) -> Self:
        """A run that validates on a few batches is meant to be quick, and is scored on as few.

        Its n-gram still counts as many tokens as the model has read.
        """
        if not isinstance(batches := config.trainer.get("limit_val_batches"), int):
            return cls(None, COUNTED_TOKENS)
        read = steps * batch_size * corpus.config.context
        return cls(math.ceil(batches * batch_size / len(corpus.names)), min(COUNTED_TOKENS, read))


def score(
    corpus: Corpus,
    network: Transformer,
    limits: Limits,
    rows_at_once: int,
    new_text: dict[str, TokenStream] | None = None,
) -> TextScores:
    """`new_text` has a stream for each source, in place of the test split."""
    val, test = (
        list(_excerpts(corpus.config.context, streams, split, limits.stretches))
        for split, streams in zip(
            SPLITS[1:], (corpus.streams("val"), new_text or corpus.streams("test")), strict=True
        )
    )
    digest = hashlib.sha256()
    for excerpt in val + test:
        rows, scored = excerpt.rows(corpus.config.context + 1 - excerpt.stretch)
        excerpt.bytes = (corpus.tokenizer.lengths[rows] * scored).sum(axis=1)
        parts = in_parts(partial(token_losses, network), rows, rows_at_once)
        nats = torch.cat([part.cpu() for part in parts]).double().numpy()
        excerpt.model = (nats * scored[:, 1:]).sum(axis=1) / math.log(2)
        digest.update(corpus.tokenizer.decode(rows[scored].tolist()))
    train, counted = _counted_text(corpus, limits.counted)
    order = _score_ngram(corpus, train, val + test)
    return TextScores(val, test, order, counted, digest.hexdigest()[:16])


def token_losses(network: Transformer, rows: Ints) -> torch.Tensor:
    """The nats of each token but a row's first; 0 after a stream's end."""
    tokens = send(rows, network.embedding.weight.device)
    if not tokens.is_cpu:
        return _token_losses(network, tokens)
    at_once = math.ceil(_TOKENS_A_THREAD * torch.get_num_threads() / tokens.shape[1])
    return torch.cat([_token_losses(network, part) for part in tokens.split(at_once)])


def _token_losses(network: Transformer, tokens: torch.Tensor) -> torch.Tensor:
    logits, targets = network(tokens[:, :-1].clamp(min=0)), tokens[:, 1:]
    nats = F.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten(), ignore_index=PADDING, reduction="none"
    )
    return nats.view(targets.shape)


def bits_per_byte(excerpts: list[Excerpt], *, of_ngram: bool = False) -> float:
    bits = sum((each.ngram if of_ngram else each.model).sum() * each.scale for each in excerpts)
    return float(bits / sum(each.bytes.sum() * each.scale for each in excerpts))


def _excerpts(
    context: int, streams: dict[str, TokenStream], split: Split, most: int | None
) -> Iterator[Excerpt]:
    stretch = context // 2
    for name, stream in streams.items():
        if whole := stream.windows(stretch):
            count = min(whole, math.ceil(SCORED_TOKENS / stretch), most or whole)
            firsts = 1 + stretch * (np.arange(count) * whole // count)
            yield Excerpt(name, split, stream, stretch, firsts)


def _counted_text(corpus: Corpus, most: int) -> tuple[Tokens, float]:
    """All the training text, or evenly spread runs of it in the shares of the mix."""
    mix, runs = corpus.mix("train"), list[Tokens]()
    total = sum(map(len, mix.streams))
    for stream, count in zip(mix.streams, mix.counts, strict=True):
        whole = math.ceil(len(stream) / _COUNTED_RUN)
        allowed = math.ceil(most / _COUNTED_RUN * count / len(mix))
        taken = whole if total <= most else min(whole, allowed)
        starts = (run * whole // taken * _COUNTED_RUN for run in range(taken))
        runs += [stream.read(start, start + _COUNTED_RUN) for start in starts]
    return np.concatenate(runs), sum(map(len, runs)) / total


def _score_ngram(corpus: Corpus, train: Tokens, excerpts: list[Excerpt]) -> int:
    """Raise the order while validation gains by it. Returns the order."""
    parts = [excerpt.rows(2**COPY_DOUBLINGS) for excerpt in excerpts]
    rows, scored = (np.concatenate(each) for each in zip(*parts, strict=True))
    asked = np.where(rows == PADDING, BOUNDARY, rows).astype(TOKEN).ravel()
    counts = [len(excerpt.firsts) for excerpt in excerpts]
    validates = np.repeat([excerpt.split == "val" for excerpt in excerpts], counts)

    order, best = 0, np.full(len(rows), np.inf)
    for chances in kneser_ney(train, asked, len(corpus.tokenizer)):
        bits = -(np.log2(chances).reshape(rows.shape) * scored).sum(axis=1)
        gain = 1 - bits[validates].sum() / best[validates].sum()
        if gain > 0:
            order, best = order + 1, bits
        if gain < 0.002 or order == HIGHEST_ORDER:
            break

    seen = seen_before(train, asked, COPY_DOUBLINGS).reshape(rows.shape)
    copied = (corpus.tokenizer.lengths[rows] * (seen & scored)).sum(axis=1)
    for excerpt, end, count in zip(excerpts, np.cumsum(counts), counts, strict=True):
        excerpt.ngram, excerpt.copied = best[end - count : end], copied[end - count : end]
    return order
