"""Payment card numbers in a table's text, told from other long numbers by their check digit."""

import hashlib
import math
import re

import polars as pl

_NUMBER = re.compile(
    r"\A[0-9](?:[ _-]?[0-9]){11,18}\Z"
    r"|(?<![0-9])(?:[0-9]{12,19}|[0-9]{4}(?:[ ._-][0-9]{4}){3}"
    r"|[0-9]{4}[ ._-][0-9]{6}[ ._-][0-9]{4,5})"
    r"(?![0-9])"
)
_COMMONEST = re.compile(r"[2-6][0-9]{14,15}")  # Visa, Mastercard, American Express and most others
_LOOKED_AT = 20_000


def digest(card: str) -> str:
    """Saved models know their cards by this, so it must not change."""
    return f"card-{hashlib.sha256(card.encode()).hexdigest()[:16]}"


def passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def holds_cards(cells: pl.Series) -> bool:
    """Whether more of its long numbers have a valid check digit than chance gives: a tenth."""
    texts = _with_long_numbers(cells).sort()
    some = texts.gather_every(len(texts) // _LOOKED_AT + 1)
    numbers = {_bare(number) for text in some for number in _NUMBER.findall(text)}
    return any(map(_beyond_chance, (numbers, set(filter(_COMMONEST.fullmatch, numbers)))))


def are_common_cards(cells: pl.Series) -> bool:
    """Whether all have the length and first digit of the large schemes, as no product code has."""
    return all(_COMMONEST.fullmatch(_bare(text)) for text in cells.drop_nulls())


def mask(cells: pl.Series) -> pl.Series:
    """A digest for every long number, since one with a wrong digit is still nearly a card's."""
    texts = _with_long_numbers(cells)
    digests = [_NUMBER.sub(lambda found: digest(_bare(found[0])), text) for text in texts]
    return cells.replace(texts, pl.Series(digests, dtype=pl.String))


def hide_cards(message: str) -> str:
    """For a message that may quote a cell."""

    def hidden(found: re.Match[str]) -> str:
        return "[card number]" if passes_luhn(_bare(found[0])) else found[0]

    return _NUMBER.sub(hidden, message)


def quoted(cell: object) -> str:
    """The start of a cell, for a message. It is cut last, or part of a card number would stay."""
    return repr(hide_cards(str(cell))[:40])


def _with_long_numbers(cells: pl.Series) -> pl.Series:
    return cells.filter(cells.str.contains(r"(?:[0-9][ ._-]?){12}")).unique()


def _bare(number: str) -> str:
    return re.sub(r"[ ._-]", "", number)


def _beyond_chance(numbers: set[str]) -> bool:
    valid, count = sum(map(passes_luhn, numbers)), len(numbers)
    return valid > min(count / 2, 0.1 * count + 4 * math.sqrt(0.09 * count))
