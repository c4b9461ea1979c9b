"""Continue a text, one token at a time."""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from trainshed.config.parts import Settings
from trainshed.workloads.language.tokens import BOUNDARY, Tokenizer, words
from trainshed.workloads.language.transformer import Transformer


class Sampling(Settings):
    """The options of `predict`."""

    tokens: int = Field(100, ge=1, le=100_000)
    temperature: float = Field(0.8, ge=0)
    top_p: float = Field(0.95, gt=0, le=1)
    seed: int = Field(0, ge=0, lt=2**63)


class Writer:
    def __init__(self, network: Transformer, tokenizer: Tokenizer, context: int) -> None:
        self.network, self.tokenizer, self.context = network, tokenizer, context

    def continuation(self, prompt: str, sampling: Sampling) -> str:
        """It ends after `sampling.tokens`, or where the model ends the document."""
        text = prompt.encode(errors="replace")
        # The last word may be half typed, in unusual tokens, so the model writes it anew.
        *whole, last = words(text) or [b""]
        given = [BOUNDARY, *self.tokenizer.encode(b"".join(whole)).tolist()]
        written = b"".join(self._pieces(given, last, sampling))[len(last) :]
        return written.decode(errors="replace").removesuffix("\N{REPLACEMENT CHARACTER}")

    @torch.no_grad()
    def _pieces(self, tokens: list[int], owed: bytes, sampling: Sampling) -> Iterator[bytes]:
        source, left = torch.Generator().manual_seed(sampling.seed), sampling.tokens
        device = self.network.embedding.weight.device
        cache, unread = self.network.empty_cache(), tokens[-self.context :]
        while left:
            if len(cache[0]) == self.context:  # it was never trained to look back further
                cache, unread = self.network.empty_cache(), tokens[-(self.context // 2) :]
            logits = self.network(torch.tensor([unread], device=device), cache)[0, -1].cpu()
            token = draw(self._fitting(logits, owed) if owed else logits, sampling, source)
            if token == BOUNDARY:
                return
            yield (piece := self.tokenizer.pieces[token])
            left -= len(piece) > len(owed)
            tokens.append(token)
            owed, unread = owed[len(piece) :], [token]

    def _fitting(self, logits: Tensor, owed: bytes) -> Tensor:
        pieces = self.tokenizer.pieces
        fits = [bool(each) and each[: len(owed)] == owed[: len(each)] for each in pieces]
        return logits.masked_fill(~torch.tensor(fits), -torch.inf)


def draw(logits: Tensor, sampling: Sampling, source: torch.Generator) -> int:
    """From the fewest tokens that hold `top_p` of the probability (Holtzman et al. 2020)."""
    if sampling.temperature < 1e-6:
        return int(logits.argmax())
    chances, tokens = (logits.double() / sampling.temperature).softmax(0).sort(descending=True)
    kept = chances * (chances.cumsum(0) - chances < sampling.top_p)
    return int(tokens[torch.multinomial(kept, 1, generator=source)])
