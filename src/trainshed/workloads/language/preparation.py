"""Stream sources into token shards, in memory that does not grow with the corpus.

Whole documents are held out, or contiguous passages of the long ones. A passage's split follows
from a hash of its text. That needs no memory, and copies of a document all land in one split,
whichever source and file they are in.
"""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import xxhash

from trainshed.errors import UserError
from trainshed.files.cache import locked_entry
from trainshed.files.find import File, digest_of
from trainshed.files.limits import MB
from trainshed.workloads.language.documents import Passage
from trainshed.workloads.language.shards import (
    SPLITS,
    Shard,
    ShardIndex,
    Shares,
    SourceSize,
    Split,
    describe_damage,
)
from trainshed.workloads.language.tokenizer import (
    BOUNDARY,
    TOKEN,
    Merge,
    Tokenizer,
    learn_tokenizer,
)

logger = logging.getLogger(__name__)

SHARD_BYTES = 64 * MB
SURVEY_BYTES = 8 * MB  # of each source's start, from which the tokens are learnt
_METHOD = 1  # raise it when the same files would give other shards
_OFFSETS = 1024
_PROGRESS_SECONDS = 5.0
_BOUNDARY = np.array([BOUNDARY], TOKEN).tobytes()


@dataclass(frozen=True)
class RawSource:
    name: str
    files: list[File]
    column: str | None
    read: Callable[[list[str]], Iterator[Passage]]  # notes what it skips in the list
    encoding: str | None = None


class Recipe(NamedTuple):
    shares: Shares
    vocabulary: int
    merges: list[Merge] | None  # None: they are learnt


def prepare_shards(
    sources: list[RawSource], recipe: Recipe, cache: Path, *, write: bool
) -> tuple[Path, ShardIndex]:
    """Built once for each content, under a lock; the index comes last, so a kill leaves none."""
    contents = [(source.name, source.column, digest_of(source.files)) for source in sources]
    encodings = [(source.name, source.encoding) for source in sources if source.encoding]
    key = json.dumps([_METHOD, contents, recipe, *encodings])
    folder = cache / f"corpus-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    if not write:
        return folder, _stored(folder) or _build(sources, recipe, None)
    with locked_entry(folder, evict=None):  # users may keep it in place of the raw files
        if index := _stored(folder):
            if not (names := index.damaged(folder)):
                return folder, index
            logger.warning("%s Preparing the corpus again.", describe_damage(names, str(folder)))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            index = _build(sources, recipe, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        index.write(folder)
    return folder, index


def _stored(folder: Path) -> ShardIndex | None:
    try:
        return ShardIndex.read(folder)
    except (OSError, UserError):
        return None


def _build(sources: list[RawSource], recipe: Recipe, folder: Path | None) -> ShardIndex:
    """Write the shards into `folder`; without one, only describe them."""
    surveys = list(map(_Survey, sources))
    splitter = _Splitter(recipe.shares, [each.start for each in surveys if each.is_whole])
    if recipe.merges is None:
        starts = (passage for survey in surveys for passage in survey.start)
        training = (each.text for each in starts if splitter.split_of(each) == "train")
        tokenizer = learn_tokenizer(training, recipe.vocabulary)
    else:
        tokenizer = Tokenizer(recipe.merges)
    index = ShardIndex(
        sources={},
        split=recipe.shares,
        vocabulary=recipe.vocabulary,
        warnings=[],
        shards=[],
        merges=tokenizer.merges,
    )
    for number, survey in enumerate(surveys):
        name = survey.source.name
        writers = {split: _ShardWriter(folder, number, name, split) for split in SPLITS}
        try:
            index.sources[name] = _write_source(survey.passages(), splitter, tokenizer, writers)
        finally:
            for writer in writers.values():
                writer.close()
                index.shards += writer.shards
        if survey.problems:
            index.warnings.append(f"Left out of {name}: {_listed(survey.problems)}.")
    return index.sealed()


def _write_source(
    text: Iterator[Passage],
    splitter: "_Splitter",
    tokenizer: Tokenizer,
    writers: dict[Split, "_ShardWriter"],
) -> SourceSize:
    """A boundary token stands wherever a stream's text does not follow from what came before."""
    documents, sizes, previous = 0, dict.fromkeys(SPLITS, 0), None
    for passage in text:
        split = splitter.split_of(passage)
        follows = split == previous and not passage.starts_document
        encoded = tokenizer.encode(passage.text).tobytes()
        writers[split].write(encoded if follows else _BOUNDARY + encoded)
        sizes[split] += len(passage.text)
        documents, previous = documents + passage.starts_document, split
    return SourceSize(documents=documents, bytes=sizes)


class _Survey:
    """The start of a source, which is read first to learn the tokens and to place the splits."""

    def __init__(self, source: RawSource) -> None:
        self.source, self.problems = source, list[str]()
        pieces, size = [], 0
        for piece in source.read(self.problems):
            pieces.append(piece)
            if (size := size + len(piece.text)) >= SURVEY_BYTES:
                break
        if not any(piece.text.strip() for piece in pieces):
            reason = _listed(self.problems) or f"{source.files[0].label} is empty, or its texts are"
            raise UserError(
                f"The source {source.name} holds no text: {reason}. A source is text files, or "
                "Parquet, JSONL or CSV with a column of text."
            )
        self.is_whole = size < SURVEY_BYTES
        if not self.is_whole:
            size = max(SURVEY_BYTES, sum(file.size for file in source.files))
        # Short enough that a share of a few percent is several passages.
        self._longest = min(max(size // 128, 64), MB)
        self.start = list(_cut_passages(pieces, self._longest))

    def passages(self) -> Iterator[Passage]:
        """All of the source. Afterwards, `problems` has what was left out of it."""
        if self.is_whole:
            yield from self.start
            return
        self.problems, size, last = [], 0, time.monotonic()
        for passage in _cut_passages(self.source.read(self.problems), self._longest):
            size += len(passage.text)
            if time.monotonic() - last >= _PROGRESS_SECONDS:
                last = time.monotonic()
                logger.info("Preparing %s: %s MB so far", self.source.name, f"{size // MB:,}")
            yield passage


def _listed(problems: list[str]) -> str:
    more = [f"and {len(problems) - 3:,} more"] if len(problems) > 3 else []
    return "; ".join(problems[:3] + more).encode(errors="replace").decode()  # names are any bytes


def _cut_passages(pieces: Iterable[Passage], longest: int) -> Iterator[Passage]:
    """Where a document is cut depends on its text alone, not on how it was read."""
    rest, is_first = b"", True
    for piece in pieces:
        if piece.starts_document:
            if rest:
                yield Passage(rest, is_first)
            rest, is_first = b"", True
        rest, start = rest + piece.text, 0
        while len(rest) - start > longest:
            end = _find_cut(rest, start + longest // 2, start + longest)
            yield Passage(rest[start:end], is_first)
            start, is_first = end, False
        rest = rest[start:]
    if rest:
        yield Passage(rest, is_first)


def _find_cut(text: bytes, least: int, most: int) -> int:
    """After a paragraph if possible, then after a line or a word; never within a character."""
    for mark in (b"\n\n", b"\n", b" "):
        if (at := text.rfind(mark, least, most)) >= 0:
            return at + len(mark)
    return next((at for at in range(most, least, -1) if text[at] >> 6 != 0b10), most)


class _Splitter:
    """Hashes lie on a circle, of which each split takes an arc.

    Chance could leave a small source without a test split, so the circle is turned by the offset
    that brings the `small` sources nearest to their shares.
    """

    def __init__(self, shares: Shares, small: Sequence[Sequence[Passage]]) -> None:
        offsets, misfit = np.arange(_OFFSETS) / _OFFSETS, np.zeros(_OFFSETS)
        edges = (np.cumsum([0, *shares]) - offsets[:, None]) + 1
        for source in small:
            hashes, sizes = np.array(sorted((_hash(each), len(each.text)) for each in source)).T
            passed = np.append(0, np.tile(sizes, 2).cumsum()) / sizes.sum()
            got = np.diff(passed[np.searchsorted(np.append(hashes, hashes + 1), edges)])
            misfit += np.square(np.log((got + 1e-9) / shares)).sum(axis=1)
        self._shares, self._offset = shares, float(offsets[misfit.argmin()])

    def split_of(self, passage: Passage) -> Split:
        place, (train, val, _) = (_hash(passage) + self._offset) % 1, self._shares
        return "train" if place < train else "val" if place < train + val else "test"


def _hash(passage: Passage) -> float:
    """Uniform in [0, 1), and the same for texts that differ only in the space around them."""
    return (xxhash.xxh3_64_intdigest(passage.text.strip()) >> 11) / 2**53


class _ShardWriter:
    """The tokens of one split of one source, in as many shards as they need."""

    def __init__(self, folder: Path | None, number: int, source: str, split: Split) -> None:
        self._folder, self._prefix = folder, f"{number}-{split}"
        self._owner = {"source": source, "split": split}
        self.shards: list[Shard] = []
        self._file: IO[bytes] | None = None

    def write(self, content: bytes) -> None:
        if not self._file:
            self._name = f"{self._prefix}-{len(self.shards):05}.bin"
            path = self._folder / self._name if self._folder else Path(os.devnull)
            self._file, self._size, self._digest = path.open("wb"), 0, hashlib.sha256()
        self._file.write(content)
        self._digest.update(content)
        self._size += len(content)
        if self._size >= SHARD_BYTES:
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()  # not synced: the checksums catch what a power cut leaves
            self._file = None
            facts = {"name": self._name, "size": self._size, "sha256": self._digest.hexdigest()}
            self.shards.append(Shard.model_validate(facts | self._owner))
