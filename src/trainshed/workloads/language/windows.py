"""Memory-mapped streams of tokens, and the windows of them that are a task's samples."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.workloads.language.index import Shard
from trainshed.workloads.language.tokens import TOKEN, Tokens

NOTHING = -1  # stands after a stream's end


class Stream:
    """One split of one source. It starts with a boundary, the only token never predicted."""

    def __init__(self, folder: Path, shards: list[Shard]) -> None:
        self._paths = [folder / shard.name for shard in shards]
        self._starts = [0, *accumulate(shard.size // TOKEN.itemsize for shard in shards)]

    def __len__(self) -> int:
        return self._starts[-1]

    def windows(self, context: int) -> int:
        return math.ceil(max(0, len(self) - 1) / context)

    def read(self, start: int, stop: int) -> Tokens:
        """Mapped for each read, so neither open files nor resident pages add up."""
        parts, stop = [np.empty(0, TOKEN)], min(stop, len(self))
        while start < stop:
            shard = bisect_right(self._starts, start) - 1
            first, end = self._starts[shard : shard + 2]
            mapped = np.memmap(self._paths[shard], TOKEN, "r", shape=end - first)
            parts.append(mapped[start - first : stop - first])
            start += len(parts[-1])
        return np.concatenate(parts)

    def padded(self, start: int, length: int) -> NDArray[np.int64]:
        row, tokens = np.full(length, NOTHING), self.read(start, start + length)
        row[: len(tokens)] = tokens
        return row


class Mix:
    """Numbered windows from several streams. A number means the same text on any machine.

    Without weights, each window has one number. With them, each stream gets its share of the
    numbers, and there are just enough for none to lose a window, so the smaller ones repeat.
    """

    def __init__(
        self, streams: Sequence[Stream], context: int, weights: Sequence[float] | None
    ) -> None:
        self.streams, self.context = streams, context
        self.sizes = self.counts = [stream.windows(context) for stream in streams]
        if weights is not None:
            pairs = list(zip(self.sizes, weights, strict=True))
            scale = max((size / weight for size, weight in pairs if weight), default=0)
            self.counts = [round(scale * weight) if size else 0 for size, weight in pairs]

    def __len__(self) -> int:
        return sum(self.counts)

    def thin(self, most: int) -> "Mix":
        """Keep about `most` samples, in the same shares and evenly spread."""
        kept = min(1, most / max(1, len(self)))
        self.counts = [math.ceil(count * kept) for count in self.counts]
        return self

    def locate(self, sample: int) -> tuple[int, int]:
        """The stream, and the window in it."""
        for stream, count in enumerate(self.counts):
            if sample < count:
                return stream, sample * self.sizes[stream] // count
            sample -= count
        raise IndexError(sample)

    def rows(self, samples: Sequence[int]) -> NDArray[np.int64]:
        """(samples, context + 1): a window's last token is the next one's first."""
        return np.stack(
            [
                self.streams[stream].padded(window * self.context, self.context + 1)
                for stream, window in map(self.locate, samples)
            ]
        )
