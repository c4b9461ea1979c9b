"""Captions as words, and words as numbers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

PAD, START, END, UNKNOWN = range(4)
_MARKERS = ("<pad>", "<start>", "<end>", "<unknown>")

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}--\p{P}]"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]"
_JOINT = r"(?:['\-\u200c\u200d]|(?<=\d)[.,:](?=\d))"
_WORD = rf"[{_UNSPACED}\p{{So}}]\p{{M}}*|{_LETTER}+(?:{_JOINT}{_LETTER}+)*"


@cache
def _compiled(pattern: str) -> Any:
    import regex  # `re` knows no scripts, and cuts Hindi words at their vowels

    return regex.compile(pattern, regex.VERSION1)


def words_of(caption: str) -> list[str]:
    """In lower case and without punctuation, as captions are usually scored."""
    text = unicodedata.normalize("NFC", caption).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return _compiled(_WORD).findall(text.lower())


def sentence_of(words: Sequence[str]) -> str:
    return _compiled(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})").sub("", " ".join(words))


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._all = [*_MARKERS, *words]
        self._numbers = {word: number for number, word in enumerate(self._all)}

    @classmethod
    def of(cls, captions: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self._all)

    def encode(self, words: Sequence[str]) -> list[int]:
        return [START, *(self._numbers.get(word, UNKNOWN) for word in words), END]

    def decode(self, numbers: Iterable[int]) -> list[str]:
        return [self._all[number] for number in numbers if number > UNKNOWN]
