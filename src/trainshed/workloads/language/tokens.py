"""Byte-pair encoding over bytes (Sennrich et al. 2016; Radford et al. 2019).

Tokens 0 to 255 are the bytes, 256 opens a document, and each merge adds one. So any text can be
encoded, and each token stands for a known number of bytes.
"""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

BOUNDARY = 256
BYTES_ONLY = BOUNDARY + 1  # the size of a vocabulary without merges
TOKEN = np.dtype("<u2")
Tokens = NDArray[np.uint16]
Merge = tuple[int, int]

# No token spans two words. Saved models depend on this pattern, so it must not change.
_WORD = re.compile(
    rb"[ _.(]?[A-Za-z\x80-\xdf]{1,24}"  # alphabets of one or two bytes a letter
    rb"| ?(?:[\xe0-\xff][\x80-\xbf]{0,3}){1,2}"  # scripts that may have no spaces
    rb"| ?[0-9]{1,3}"
    rb"| ?[!-/:-@\[-`{-~]{1,8}"
    rb"|\s{1,32}(?!\S)"  # the last space goes with the next word
    rb"|(?s:.)"
)
_NO_MERGE = 1 << 16  # later than every token
_WORDS_TO_LEARN_FROM = 30_000
_WORDS_TO_REMEMBER = 200_000


def words(text: bytes) -> list[bytes]:
    return _WORD.findall(text)


class Tokenizer:
    def __init__(self, merges: Sequence[Merge]) -> None:
        self.merges = list(merges)
        self.pieces = [bytes([byte]) for byte in range(256)] + [b""]
        for left, right in merges:
            self.pieces.append(self.pieces[left] + self.pieces[right])
        self.lengths = np.array([len(piece) for piece in self.pieces])
        self._encoded = _EncodedWords(merges)

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, text: bytes) -> Tokens:
        if not self.merges:
            return np.frombuffer(text, np.uint8).astype(TOKEN)
        return np.frombuffer(b"".join(map(self._encoded.__getitem__, words(text))), TOKEN)

    def decode(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)


class _EncodedWords(dict[bytes, bytes]):
    """Most words have been seen before, which is what makes plain Python quick enough."""

    def __init__(self, merges: Sequence[Merge]) -> None:
        self._merged = {pair: token for token, pair in enumerate(merges, BYTES_ONLY)}

    def __missing__(self, word: bytes) -> bytes:
        if len(self) >= _WORDS_TO_REMEMBER:
            self.clear()
        tokens, merged = list(word), self._merged.get
        ranks = [merged(pair, _NO_MERGE) for pair in pairwise(tokens)]
        while ranks and (earliest := min(ranks)) != _NO_MERGE:
            at = ranks.index(earliest)
            tokens[at : at + 2] = [earliest]
            del ranks[at]
            if at:
                ranks[at - 1] = merged((tokens[at - 1], earliest), _NO_MERGE)
            if at < len(ranks):
                ranks[at] = merged((earliest, tokens[at + 1]), _NO_MERGE)
        encoded = self[word] = np.array(tokens, TOKEN).tobytes()
        return encoded


def learn(texts: Iterable[bytes], size: int) -> Tokenizer:
    """Merge the most frequent pair until there are `size` tokens, or no pair occurs twice."""
    counted: Counter[bytes] = Counter()
    for text in texts if size > BYTES_ONLY else ():
        counted.update(words(text))
    pairs, merges = _Pairs(counted.most_common(_WORDS_TO_LEARN_FROM)), list[Merge]()
    while BYTES_ONLY + len(merges) < size and (pair := pairs.most_frequent()):
        pairs.merge(pair, chr(BYTES_ONLY + len(merges)))
        merges.append((ord(pair[0]), ord(pair[1])))
    return Tokenizer(merges)


class _Pairs:
    """Counts of adjacent tokens. A token is a character here, so a merge is `str.replace`."""

    def __init__(self, counted: list[tuple[bytes, int]]) -> None:
        self.words = [word.decode("latin-1") for word, _ in counted]
        self.times = [count for _, count in counted]
        self.counts: dict[str, int] = defaultdict(int)
        self.found_in: dict[str, set[int]] = defaultdict(set)
        for index in range(len(counted)):
            self._count(index, 1)
        self.heap = sorted((-count, pair) for pair, count in self.counts.items())

    def most_frequent(self) -> str | None:
        while self.heap:
            negative, pair = heapq.heappop(self.heap)
            if (count := self.counts[pair]) == -negative:
                return pair if count > 1 else None
            heapq.heappush(self.heap, (-count, pair))  # it has fallen since it was queued
        return None

    def merge(self, pair: str, token: str) -> None:
        new: set[str] = set()
        for index in self.found_in.pop(pair):
            if pair in self.words[index]:
                self._count(index, -1)
                self.words[index] = self.words[index].replace(pair, token)
                new.update(each for each in self._count(index, 1) if token in each)
        for each in new:
            heapq.heappush(self.heap, (-self.counts[each], each))

    def _count(self, index: int, sign: int) -> list[str]:
        pairs = [left + right for left, right in pairwise(self.words[index])]
        for pair in pairs:
            self.counts[pair] += sign * self.times[index]
            self.found_in[pair].add(index)
        return pairs


def checked(merges: list[Merge]) -> list[Merge]:
    """For stored merges: each joins two earlier tokens into no more than a word."""
    lengths = [1] * BYTES_ONLY
    for left, right in merges:
        if not (0 <= left < len(lengths) and 0 <= right < len(lengths)):
            raise ValueError("a merge names a token that does not exist")
        lengths.append(lengths[left] + lengths[right])
        if lengths[-1] > 32:
            raise ValueError("a token is longer than any word")
    return merges
