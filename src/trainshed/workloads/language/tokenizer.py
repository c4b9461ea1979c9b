"""Byte-pair encoding over bytes (Sennrich et al. 2016; Radford et al. 2019), by `tokenizers`.

Tokens 0 to 255 are the bytes, 256 opens a document, and each merge adds one. So any text can be
encoded, and each token stands for a known number of bytes.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Annotated

import numpy as np
import tokenizers
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ValidationError

from trainshed.errors import UserError
from trainshed.runs.model_folder import Manifest

TOKENIZER_FILE = "tokenizer.json"  # in a model folder, whose format covers it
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
_CHARACTERS = "latin-1"  # the library works on text, so each byte stands as one character
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_WORDS_TO_LEARN_FROM = 30_000
_WORDS_TO_REMEMBER = 200_000
_LONGEST_WORD = 32  # bytes


def split_words(text: bytes) -> list[bytes]:
    return _WORD.findall(text)


class Tokenizer:
    def __init__(self, merges: Sequence[Merge]) -> None:
        self.merges = list(merges)
        self.pieces = _pieces(merges)
        self.lengths = np.array([len(piece) for piece in self.pieces])
        self._cache = _WordCache(self.pieces, merges)

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, text: bytes) -> Tokens:
        if not self.merges:
            return np.frombuffer(text, np.uint8).astype(TOKEN)
        return np.frombuffer(b"".join(map(self._cache.__getitem__, split_words(text))), TOKEN)

    def decode(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)


class _WordCache(dict[bytes, bytes]):
    """The tokens of each word, as they are stored in a shard.

    The library's own splitting and cache give the same tokens, in two to three times the time.
    """

    def __init__(self, pieces: list[bytes], merges: Sequence[Merge]) -> None:
        names = [piece.decode(_CHARACTERS) for piece in pieces]
        numbers = {name: token for token, name in enumerate(names) if token != BOUNDARY}
        pairs = [(names[left], names[right]) for left, right in merges]
        self._model = tokenizers.models.BPE(numbers, pairs, cache_capacity=0)

    def __missing__(self, word: bytes) -> bytes:
        if len(self) >= _WORDS_TO_REMEMBER:
            self.clear()
        tokens = [token.id for token in self._model.tokenize(word.decode(_CHARACTERS))]
        encoded = self[word] = np.array(tokens, TOKEN).tobytes()
        return encoded


def learn_tokenizer(texts: Iterable[bytes], size: int) -> Tokenizer:
    """Merge the most frequent pair until there are `size` tokens, or no pair occurs twice.

    A checkpoint holds only a digest of the merges. So a run whose cache is gone resumes only if the
    same text still gives the same merges: among equals, the pair of the lowest tokens comes first.
    """
    if size == BYTES_ONLY:
        return Tokenizer([])
    counts = Counter(word for text in texts for word in split_words(text))
    common = counts.most_common(_WORDS_TO_LEARN_FROM)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size - 1,  # without the boundary
        min_frequency=2,
        initial_alphabet=list(bytes(range(256)).decode(_CHARACTERS)),
        show_progress=False,
    )
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    with _one_thread():
        repeated = (repeat(word.decode(_CHARACTERS), count) for word, count in common)
        learner.train_from_iterator(chain.from_iterable(repeated), trainer)
    model = json.loads(learner.to_str())["model"]
    numbers = {name: n if n < BOUNDARY else n + 1 for name, n in model["vocab"].items()}
    return Tokenizer([(numbers[left], numbers[right]) for left, right in model["merges"]])


@contextmanager
def _one_thread() -> Iterator[None]:
    """The library would start a thread for each core, and then warn at every fork."""
    before = os.environ.get(_PARALLELISM)
    os.environ[_PARALLELISM] = "false"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_PARALLELISM, None)
        else:
            os.environ[_PARALLELISM] = before


def _pieces(merges: Sequence[Merge]) -> list[bytes]:
    """The text of each token. Stored merges may be damaged, so each is checked."""
    pieces = [*(bytes([byte]) for byte in range(256)), b""]
    for left, right in merges:
        if not (0 <= left < len(pieces) and 0 <= right < len(pieces)):
            raise ValueError("a merge names a token that does not exist")
        pieces.append(pieces[left] + pieces[right])
        if len(pieces[-1]) > _LONGEST_WORD:
            raise ValueError("a token is longer than any word")
    if len(set(pieces)) < len(pieces):
        raise ValueError("two tokens stand for the same text")
    return pieces


def check_merges(merges: list[Merge]) -> list[Merge]:
    _pieces(merges)
    return merges


StoredMerges = Annotated[list[Merge], AfterValidator(check_merges)]


class _StoredTokenizer(BaseModel):
    merges: StoredMerges


def dump_tokenizer(tokenizer: Tokenizer) -> bytes:
    return _StoredTokenizer(merges=tokenizer.merges).model_dump_json().encode()


def read_tokenizer(folder: Path, manifest: Manifest) -> Tokenizer:
    if TOKENIZER_FILE not in manifest.files:
        raise UserError(f"{folder} holds a model without a tokenizer.")
    try:
        stored = _StoredTokenizer.model_validate_json(manifest.content(folder, TOKENIZER_FILE))
    except ValidationError:
        raise UserError(f"The tokenizer in {folder} is not valid.") from None
    return Tokenizer(stored.merges)
