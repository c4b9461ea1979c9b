"""Which text is held out: whole documents, or contiguous blocks of the long ones.

A passage's split follows from a hash of its text. That needs no memory, and copies of a document
all land in one split, whichever source and file they are in.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import xxhash

from trainshed.tables.limits import MB
from trainshed.workloads.language.documents import Chunk

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Shares = tuple[float, float, float]
_TURNS = 1024


class Passage(NamedTuple):
    text: bytes
    opens: bool  # whether a document starts with it

    @property
    def place(self) -> float:
        """Uniform in [0, 1), and the same for texts that differ only in the space around them."""
        return (xxhash.xxh3_64_intdigest(self.text.strip()) >> 11) / 2**53


def longest_passage(source_bytes: int) -> int:
    """Short enough that a share of a few percent is several passages."""
    return min(max(source_bytes // 128, 64), MB)


def passages(chunks: Iterable[Chunk], longest: int) -> Iterator[Passage]:
    """Where a document is cut depends on its text alone, not on how it was read."""
    rest, opens = b"", True
    for chunk in chunks:
        if chunk.opens:
            if rest:
                yield Passage(rest, opens)
            rest, opens = b"", True
        rest, start = rest + chunk.text, 0
        while len(rest) - start > longest:
            end = _cut(rest, start + longest // 2, start + longest)
            yield Passage(rest[start:end], opens)
            start, opens = end, False
        rest = rest[start:]
    if rest:
        yield Passage(rest, opens)


def _cut(text: bytes, least: int, most: int) -> int:
    """After a paragraph if possible, then after a line or a word; never within a character."""
    for mark in (b"\n\n", b"\n", b" "):
        if (at := text.rfind(mark, least, most)) >= 0:
            return at + len(mark)
    return next((at for at in range(most, least, -1) if text[at] >> 6 != 0b10), most)


@dataclass(frozen=True)
class Splitter:
    """Places lie on a circle, of which each split takes an arc; `turn` is where the arcs start."""

    shares: Shares
    turn: float

    def split_of(self, passage: Passage) -> Split:
        place, (train, val, _) = (passage.place + self.turn) % 1, self.shares
        return "train" if place < train else "val" if place < train + val else "test"

    @classmethod
    def fitted(cls, shares: Shares, small: Sequence[Sequence[Passage]]) -> "Splitter":
        """Chance could leave a small source without a test split: take the turn that fits best."""
        turns, misfit = np.arange(_TURNS) / _TURNS, np.zeros(_TURNS)
        edges = (np.cumsum([0, *shares]) - turns[:, None]) + 1
        for source in small:
            places, sizes = np.array(sorted((each.place, len(each.text)) for each in source)).T
            passed = np.append(0, np.tile(sizes, 2).cumsum()) / sizes.sum()
            got = np.diff(passed[np.searchsorted(np.append(places, places + 1), edges)])
            misfit += np.square(np.log((got + 1e-9) / shares)).sum(axis=1)
        return cls(shares, float(turns[misfit.argmin()]))
