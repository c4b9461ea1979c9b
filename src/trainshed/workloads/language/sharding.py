"""Stream sources into token shards. Memory does not grow with the corpus."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from trainshed.errors import UserError
from trainshed.tables.files import File
from trainshed.tables.limits import MB
from trainshed.tables.progress import EVERY_SECONDS
from trainshed.workloads.language import tokens
from trainshed.workloads.language.documents import Chunk
from trainshed.workloads.language.index import Contents, Index, Shard
from trainshed.workloads.language.splits import (
    SPLITS,
    Passage,
    Shares,
    Split,
    Splitter,
    longest_passage,
    passages,
)

logger = logging.getLogger(__name__)

SHARD_BYTES = 64 * MB
SURVEY_BYTES = 8 * MB  # of each source's start, from which the tokens are learnt
_BOUNDARY = np.array([tokens.BOUNDARY], tokens.TOKEN).tobytes()


@dataclass(frozen=True)
class RawSource:
    name: str
    files: list[File]
    column: str | None
    read: Callable[[list[str]], Iterator[Chunk]]  # notes what it skips in the list
    encoding: str | None = None


class Recipe(NamedTuple):
    shares: Shares
    vocabulary: int
    merges: list[tokens.Merge] | None  # None: they are learnt


@dataclass(frozen=True)
class _Survey:
    start: list[Passage]
    is_whole: bool
    longest: int
    problems: list[str]


def build(sources: list[RawSource], recipe: Recipe, folder: Path | None) -> Index:
    """Write the shards into `folder`; without one, only describe them."""
    surveys = list(map(_survey, sources))
    splitter, tokenizer = _plan(surveys, recipe)
    index = Index(
        sources={},
        split=recipe.shares,
        vocabulary=recipe.vocabulary,
        warnings=[],
        shards=[],
        merges=tokenizer.merges,
    )
    for number, (source, survey) in enumerate(zip(sources, surveys, strict=True)):
        text, problems = _whole(source, survey)
        streams = {split: _Stream(folder, number, source.name, split) for split in SPLITS}
        try:
            index.sources[source.name] = _divide(text, splitter, tokenizer, streams)
        finally:
            index.shards += [shard for stream in streams.values() for shard in stream.finish()]
        if problems:
            index.warnings.append(f"Left out of {source.name}: {_listed(problems)}.")
    return index.sealed()


def _plan(surveys: list[_Survey], recipe: Recipe) -> tuple[Splitter, tokens.Tokenizer]:
    splitter = Splitter.fitted(recipe.shares, [each.start for each in surveys if each.is_whole])
    if recipe.merges is None:
        starts = (passage for survey in surveys for passage in survey.start)
        training = (each.text for each in starts if splitter.split_of(each) == "train")
        tokenizer = tokens.learn(training, recipe.vocabulary)
    else:
        tokenizer = tokens.Tokenizer(recipe.merges)
    return splitter, tokenizer


def _whole(source: RawSource, survey: _Survey) -> tuple[Iterator[Passage], list[str]]:
    """The passages, and the list in which reading them notes what it leaves out."""
    if survey.is_whole:
        return iter(survey.start), survey.problems
    problems: list[str] = []
    return _with_progress(passages(source.read(problems), survey.longest), source.name), problems


def _survey(source: RawSource) -> _Survey:
    problems: list[str] = []
    chunks, size = [], 0
    for chunk in source.read(problems):
        chunks.append(chunk)
        if (size := size + len(chunk.text)) >= SURVEY_BYTES:
            break
    if not any(chunk.text.strip() for chunk in chunks):
        reason = _listed(problems) or f"{source.files[0].label} is empty, or its texts are"
        raise UserError(
            f"The source {source.name} holds no text: {reason}. A source is text files, or "
            "Parquet, JSONL or CSV with a column of text."
        )
    is_whole = size < SURVEY_BYTES
    on_disk = sum(file.size for file in source.files)
    longest = longest_passage(size if is_whole else max(SURVEY_BYTES, on_disk))
    return _Survey(list(passages(chunks, longest)), is_whole, longest, problems)


def _listed(problems: list[str]) -> str:
    more = [f"and {len(problems) - 3:,} more"] if len(problems) > 3 else []
    return "; ".join(problems[:3] + more).encode(errors="replace").decode()  # names are any bytes


def _with_progress(text: Iterator[Passage], name: str) -> Iterator[Passage]:
    size, last = 0, time.monotonic()
    for passage in text:
        size += len(passage.text)
        if time.monotonic() - last >= EVERY_SECONDS:
            last = time.monotonic()
            logger.info("Preparing %s: %s MB so far", name, f"{size // MB:,}")
        yield passage


def _divide(
    text: Iterator[Passage],
    splitter: Splitter,
    tokenizer: tokens.Tokenizer,
    streams: dict[Split, "_Stream"],
) -> Contents:
    """A boundary token stands wherever a stream's text does not follow from what came before."""
    documents, sizes, previous = 0, dict.fromkeys(SPLITS, 0), None
    for passage in text:
        split = splitter.split_of(passage)
        follows = split == previous and not passage.opens
        encoded = tokenizer.encode(passage.text).tobytes()
        streams[split].write(encoded if follows else _BOUNDARY + encoded)
        sizes[split] += len(passage.text)
        documents, previous = documents + passage.opens, split
    return Contents(documents=documents, bytes=sizes)


class _Stream:
    """The tokens of one split of one source, in as many shards as they need."""

    def __init__(self, folder: Path | None, number: int, source: str, split: Split) -> None:
        self._folder, self._number, self._source, self._split = folder, number, source, split
        self._shards: list[Shard] = []
        self._file: IO[bytes] | None = None
        self._size, self._digest = 0, hashlib.sha256()

    @property
    def _name(self) -> str:
        return f"{self._number}-{self._split}-{len(self._shards):05}.bin"

    def write(self, content: bytes) -> None:
        if not self._file:
            self._file = (self._folder / self._name if self._folder else Path(os.devnull)).open(
                "wb"
            )
        self._file.write(content)
        self._digest.update(content)
        self._size += len(content)
        if self._size >= SHARD_BYTES:
            self.finish()

    def finish(self) -> list[Shard]:
        if self._file:
            self._file.close()  # not synced: the checksums catch what a power cut leaves
        if self._size:
            facts = {"source": self._source, "split": self._split, "size": self._size}
            shard = facts | {"name": self._name, "sha256": self._digest.hexdigest()}
            self._shards.append(Shard.model_validate(shard))
        self._file, self._size, self._digest = None, 0, hashlib.sha256()
        return self._shards
