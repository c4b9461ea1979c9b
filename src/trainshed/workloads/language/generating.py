"""Continuing a prompt."""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from trainshed.config.parts import Settings
from trainshed.workloads.language.tokenizer import BOUNDARY, Tokenizer, split_words
from trainshed.workloads.language.transformer import Transformer


class Sampling(Settings):
    """The options of `predict`."""

    tokens: int = Field(100, ge=1, le=100_000)
    temperature: float = Field(0.8, ge=0)
    top_p: float = Field(0.95, gt=0, le=1)
    seed: int = Field(0, ge=0, lt=2**63)


class TextGenerator:
    def __init__(self, network: Transformer, tokenizer: Tokenizer, context: int) -> None:
        self.network, self.tokenizer, self.context = network, tokenizer, context

    def continuation(self, prompt: str, sampling: Sampling) -> str:
        """It ends after `sampling.tokens`, or where the model ends the document."""
        text = prompt.encode(errors="replace")
        # The last word may be half typed, in unusual tokens, so the model writes it anew.
        *whole, last = split_words(text) or [b""]
        given = [BOUNDARY, *self.tokenizer.encode(b"".join(whole)).tolist()]
        written = b"".join(self._pieces(given, last, sampling))[len(last) :]
        return written.decode(errors="replace").removesuffix("\N{REPLACEMENT CHARACTER}")

    @torch.no_grad()
    def _pieces(self, tokens: list[int], prefix: bytes, sampling: Sampling) -> Iterator[bytes]:
        """The text of each new token. Together they start with `prefix`, which counts as given."""
        rng, left = torch.Generator().manual_seed(sampling.seed), sampling.tokens
        device = self.network.embedding.weight.device
        cache, unread = self.network.empty_cache(), tokens[-self.context :]
        while left:
            if len(cache[0]) == self.context:  # it was never trained to look back further
                cache, unread = self.network.empty_cache(), tokens[-(self.context // 2) :]
            logits = self.network(torch.tensor([unread], device=device), cache)[0, -1].cpu()
            if prefix:
                logits = self._mask_to_prefix(logits, prefix)
            token = sample_token(logits, sampling, rng)
            if token == BOUNDARY:
                return
            yield (piece := self.tokenizer.pieces[token])
            if len(piece) > len(prefix):
                left -= 1
            tokens.append(token)
            prefix, unread = prefix[len(piece) :], [token]

    def _mask_to_prefix(self, logits: Tensor, prefix: bytes) -> Tensor:
        pieces = self.tokenizer.pieces
        fits = [bool(each) and each[: len(prefix)] == prefix[: len(each)] for each in pieces]
        return logits.masked_fill(~torch.tensor(fits), -torch.inf)


def sample_token(logits: Tensor, sampling: Sampling, rng: torch.Generator) -> int:
    """From the fewest tokens that hold `top_p` of the probability (Holtzman et al. 2020)."""
    if sampling.temperature < 1e-6:
        return int(logits.argmax())
    chances, tokens = (logits.double() / sampling.temperature).softmax(0).sort(descending=True)
    kept = chances.where(chances.cumsum(0) - chances < sampling.top_p, 0)
    return int(tokens[torch.multinomial(kept, 1, generator=rng)])
