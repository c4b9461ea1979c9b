"""Continuing a prompt. Model folders name `TrainedLanguageModel`, so it must not move."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl
import torch
from pydantic import Field
from torch import Tensor

from trainshed.config.parts import Settings
from trainshed.config.validation import validate
from trainshed.contract.saved_model import Folder, SavedClass, SavedModel
from trainshed.contract.workload import Job, Model
from trainshed.errors import UserError
from trainshed.files.find import find_files, redact
from trainshed.runs.model_folder import Column, write_folder
from trainshed.tables.frames import is_frame
from trainshed.workloads.language.documents import is_wanted, read_files
from trainshed.workloads.language.tokenizer import (
    BOUNDARY,
    TOKENIZER_FILE,
    Tokenizer,
    dump_tokenizer,
    read_tokenizer,
    split_words,
)
from trainshed.workloads.language.transformer import Transformer
from trainshed.workloads.networks import WEIGHTS, load_network, weights_of

PROMPT, CONTINUATION = "prompt", "continuation"
_PROMPT_FILE = re.compile(r"\S+\.(txt|jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?", re.IGNORECASE)
_RECORDS = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?$", re.IGNORECASE)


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


class StoredLanguageModel(SavedClass):
    """A language model's part of model.json."""

    context: int = Field(ge=2)


class TrainedLanguageModel(SavedModel):
    reads_text = True

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        details = folder.details(StoredLanguageModel)
        self.tokenizer = read_tokenizer(folder.path, folder.manifest)
        kind, config = details.located(folder, Transformer)
        self.network = load_network(folder, kind, config, len(self.tokenizer))
        self._generator = TextGenerator(self.network, self.tokenizer, details.context)

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        encoding = options.pop("encoding") or None
        sampling = validate(Sampling, options)
        if not (prompts := _prompts(data, encoding)):
            raise UserError("There is no prompt to continue.")
        for prompt in prompts:
            text = prompt.encode(errors="replace").decode()  # a shell can pass broken bytes
            continuation = self._generator.continuation(text, sampling)
            yield pl.DataFrame({PROMPT: [text], CONTINUATION: [continuation]})

    def input_paths(self, data: str) -> list[str]:
        return [data] if _names_a_file(data) else []

    def as_text(self, part: pl.DataFrame) -> list[str]:
        return (part[PROMPT] + part[CONTINUATION]).to_list()


def _prompts(data: Any, encoding: str | None) -> list[str]:
    """Texts in a list or a frame are never taken for files, so a served model opens none."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and _names_a_file(data)):
        return _read_prompts(os.fspath(data), encoding)
    if is_frame(data) or isinstance(data, dict):
        if PROMPT not in data:
            raise UserError(f"The frame needs a column named {PROMPT}.")
        data = data[PROMPT]
    prompts = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise UserError("Each prompt must be a text.")
    return prompts


def _names_a_file(text: str) -> bool:
    """A mistyped `prompts.txt` is refused, and the prompt `LICENSE` opens nothing."""
    exists = os.path.isfile(text)  # noqa: PTH113 - Path raises for a long text
    return bool(_PROMPT_FILE.fullmatch(text)) or (exists and bool(re.search(r"[./]", text)))


def _read_prompts(path: str, encoding: str | None) -> list[str]:
    """A prompt for each record, or for each line of a .txt file; any other file is one prompt."""
    prompts, problems = list[str](), list[str]()
    for file in find_files(path, is_wanted, "text"):
        passages = list(read_files([file], PROMPT, problems, encoding))
        if _RECORDS.search(file.name):
            prompts += [passage.text.decode() for passage in passages]
        elif text := b"".join(passage.text for passage in passages).decode():
            is_list = ".txt" in Path(file.name.lower()).suffixes
            prompts += [line for line in text.split("\n") if line.strip()] if is_list else [text]
    if problems:
        reason = problems[0].replace("; set data.column to one of its own:", "; it has")
        raise UserError(f"Cannot read the prompts in {redact(path)}: {reason}.")
    return prompts


def save_model(job: Job, generator: TextGenerator) -> None:
    fields = SavedClass.fields_of(job.config, cast(Model, type(generator.network)))
    details = StoredLanguageModel(**fields, context=generator.context)
    write_folder(
        job.run,
        TrainedLanguageModel,
        {
            WEIGHTS: weights_of(generator.network),
            TOKENIZER_FILE: dump_tokenizer(generator.tokenizer),
        },
        inputs=[Column(name=PROMPT, type="text")],
        outputs=[Column(name=name, type="text") for name in (PROMPT, CONTINUATION)],
        options=Sampling().model_dump(),
        details=details.model_dump(mode="json"),
    )
