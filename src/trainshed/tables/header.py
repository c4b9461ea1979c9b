"""Tell title rows, header rows and data apart, and compare the names of columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from trainshed.tables.numbers import MISSING

# Digits with the marks of a number, a date or a time; or a date with the name of its month.
_VALUE = re.compile(
    r"[^\w]{0,3}(?:[A-Z]{3} )?\d[\d\s.,:'/+\-TZ]*"
    r"(?:[eE][-+]?\d+|\s?[A-Za-z]{1,3}[\d+:\-]*)?(?: ?[(\[][A-Za-z][)\]]|[^\w]{0,2})"
    r"|(?:[^\W\d]{2,10}[., ]+){1,2}\d{1,2}\w{0,2},? \d{2,4}.*"
    r"|\d{1,2}\.?[ \-/]?(?:de )?[^\W\d]{3,10}\.?[ \-/]?(?:de )?\d{2,4}.*"
    r"|\d{4}[年년] ?\d{1,2}[月월].*"
)
_DATE = re.compile(r"\d{8}|\d+[./\-]\w+[./\-]\d+")
_CLOCK = re.compile(r"\d\d?:\d\d[:.\d]*( ?[AP]M)?")
_TICKER = re.compile(r"\d+\.[A-Z]{1,3}")  # 7203.T
_CALENDARS: dict[range, list[Iterable[int]]] = {
    range(1800, 2200): [[1], [2], [5], [10]],
    range(25_569, 60_000): [[1, 2, 3, 4], [7], range(28, 32), range(89, 93), [365, 366]],
}
_FILLERS = {"price", "px", "kurs", "koers", "cours", "precio", "preco", "prezzo", "de", "di", "of"}


@dataclass(frozen=True)
class Header:
    rows: list[list[str]]
    names: list[str]
    start: int  # the index of the first row of data
    titles: int  # rows above the header that are not blank


def is_value(cell: str) -> bool:
    return len(cell) < 64 and bool(_VALUE.fullmatch(cell)) and not _TICKER.fullmatch(cell)


def are_calendar_steps(numbers: list[int]) -> bool:
    """Whether they run, up or down, as years do or as a spreadsheet's numbers for dates."""
    sign = 1 if numbers[0] < numbers[-1] else -1
    steps = {sign * (after - before) for before, after in pairwise(numbers)}
    return any(
        numbers[0] in span and numbers[-1] in span and any(steps <= set(each) for each in usual)
        for span, usual in _CALENDARS.items()
    )


def find_header(rows: list[list[str]]) -> Header:
    """`rows` hold stripped cells, and at least one of them is not blank."""
    body = _typical_rows(rows)
    width = max(_length(row) for row in body)
    valued = [i for i in range(width) if _mostly_values([r[i] for r in body if i < len(r)])]
    first, start = _header_span(rows, valued) if valued else _text_header_span(rows, width)
    if first == start and (numbered := _numbered_header(rows, start)) is not None:
        first, start = numbered, numbered + 1
    levels = _unmerged(_aligned([row for row in rows[first:start] if any(row)], body, width))
    if not levels:
        width = max(width, *map(len, body))
    names = column_names(levels) if levels else [f"column_{i + 1}" for i in range(width)]
    return Header(levels, names, start, sum(any(row) for row in rows[:first]))


def column_names(levels: list[list[str]]) -> list[str]:
    """One distinct name a column: from the most telling row, or from all where it repeats."""
    levels = [list(level) for level in levels]
    if len(levels) > 1 and levels[-1][0] and not any(levels[-1][1:]):  # how pandas names its index
        index = levels.pop()[0]
        levels = [[index, *level[1:]] for level in levels]
    main = max(levels, key=lambda level: len(set(level) - {""}))
    counts = Counter(main)
    names: dict[str, None] = {}
    for i, name in enumerate(main):
        if not name or counts[name] > 1:
            name = " ".join(dict.fromkeys(level[i] for level in levels if level[i]))
        name = name or f"column_{i + 1}"
        if re.fullmatch(r"\*|\^.*\$|__\w+__", name, re.DOTALL):  # a pattern to polars, or ours
            name += "_"
        while name in names:
            name = f"{name}_{i + 1}"
        names[name] = None
    return list(names)


def _length(row: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(row))) if row[i]), 0)


def _typical_rows(rows: list[list[str]]) -> list[list[str]]:
    """Some rows of the usual shape, from far enough down to be data."""
    filled = [row for row in rows if any(row)]
    rich = [row for row in filled[-24:] if sum(map(is_value, row[:40])) > 1]
    late = rich or filled[len(filled) // 2 :]
    usual = Counter(map(len, late)).most_common(1)[0][0]
    return [row for row in late if len(row) == usual][-8:]


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(is_value, present)) > len(present)


def _header_span(rows: list[list[str]], valued: list[int]) -> tuple[int, int]:
    """The header is the last run of rows with words where the data has values."""

    def values(row: list[str]) -> int:
        return sum(is_value(row[i]) for i in valued if i < len(row))

    def name_words(row: list[str]) -> int:
        cells = (row[i] for i in valued if i < len(row))
        return sum(cell.lower() not in MISSING and not is_value(cell) for cell in cells)

    solid = next(
        (
            i
            for i, row in enumerate(rows)
            if 2 * values(row) > len(valued) and not name_words(row[:1])
        ),
        len(rows),
    )
    if solid == len(rows):
        solid = next(i for i, row in enumerate(rows) if values(row))

    def has_one_slip(row: list[str]) -> bool:
        """In a narrow table, one bad or missing number is half of a row's values."""
        time = row[valued[0]] if valued[0] < len(row) else ""
        return (
            name_words(row) <= 1 and is_value(time) and bool(re.search(r"\d{4}|\d\W\w+\W\d", time))
        )

    while solid and _wide(rows, solid - 1, solid) and has_one_slip(rows[solid - 1]):
        solid -= 1
    wordy = [
        i for i in range(solid) if 2 * name_words(rows[i]) >= len(valued) and _wide(rows, i, solid)
    ]
    if not wordy:
        return solid, solid
    # A date beside one cell such as `inf` is data, if a header stands above it.
    wordy = [wordy[0], *(i for i in wordy[1:] if not values(rows[i][: valued[0] + 1]))]
    first, last = wordy[-1], wordy[-1]
    while first and _wide(rows, first - 1, solid) and not values(rows[first - 1]):
        first -= 1
    while last + 1 < solid and not values(rows[last + 1]):
        last += 1
    return first, last + 1


def _numbered_header(rows: list[list[str]], start: int) -> int | None:
    """Columns may be named by counting: `date,0,1,2` or `shop,2023,2024`."""

    def counts(row: list[str]) -> bool:
        numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 6]
        others = [cell for cell in row if is_value(cell) and not cell.isdecimal()]
        steps = {after - before for before, after in pairwise(numbers)}
        if others or not steps:
            return False
        if numbers[0] > 1800 and not is_value(row[0]):
            return steps == {1} or (len(numbers) > 3 and are_calendar_steps(numbers))
        return steps == {1} and numbers[0] == 0 and len(numbers) > 2

    candidates = range(max(start - 1, 0), min(start + 1, len(rows) - 1))
    return next((i for i in candidates if counts(rows[i]) and not counts(rows[i + 1])), None)


def _wide(rows: list[list[str]], index: int, data: int) -> bool:
    """Whether a row spans the table, as a title or a `key,value` line does not."""
    row, width = rows[index], _length(rows[data])
    return sum(map(bool, row)) >= min(2, max(1, width - 1)) and 2 * _length(row) > width - 1


def _text_header_span(rows: list[list[str]], width: int) -> tuple[int, int]:
    first = next(i for i, row in enumerate(rows) if _length(row) >= width)
    return first, first + 1


def _has_row_names(first_name: str, body: list[list[str]]) -> bool:
    """R writes no header for its row names. An unquoted 1,234 also adds a field to each row."""
    if len({row[0] for row in body}) < len(body):
        return False
    if re.search(r"(?i)dat|time|zeit|day|fecha|unix|^ts", first_name):
        return all(re.search(r"\d[:/.\-]\w+[:/.\- ]|\d:\d|\d{8}", row[1]) for row in body)
    return True


def _unnamed_clock(names: list[str], body: list[list[str]]) -> int | None:
    """Where a time of day follows its date, if the header has one name for both."""
    for at in range(1, min(4, len(names) + 1)):
        if all(_CLOCK.fullmatch(row[at]) and _DATE.fullmatch(row[at - 1]) for row in body):
            return at if re.search(r"(?i)dat|time|day|zeit|日", names[at - 1]) else None
    return None


def _unmerged(levels: list[list[str]]) -> list[list[str]]:
    """A merged cell is written once, above names that repeat: `Close` above `AAA`, `BBB`, `CCC`."""
    levels = list(levels)
    for i in reversed(range(len(levels) - 1)):
        filled, below = list(levels[i]), levels[i + 1]
        for at in range(1, len(filled)):
            filled[at] = filled[at] or (below[at] and filled[at - 1])
        columns = [names for names in zip(filled, *levels[i + 1 :], strict=True) if names[1]]
        if len({names[1:] for names in columns}) < len(set(columns)) == len(columns):
            levels[i] = filled
    return levels


def _aligned(levels: list[list[str]], body: list[list[str]], width: int) -> list[list[str]]:
    if not levels:
        return []
    named = max(map(len, levels))
    if named == width - 1 and (at := _unnamed_clock(levels[-1], body)):
        top = {"time": "Date"}.get(name_key(levels[-1][at - 1]))  # "Time" heads the clock
        above = [[*level[:at], "", *level[at:]] for level in levels[:-1]]
        last, at = levels[-1], at - 1 if top else at
        levels, named = [*above, [*last[:at], top or "Time", *last[at:]]], width
    elif named == width - 1 and _has_row_names(levels[0][0], body):
        levels, named = [["", *level] for level in levels], width
    named = max(min(named, width), *map(_length, levels))
    return [(level + [""] * named)[:named] for level in levels]


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """`<TICKVOL>`, `4. close` and `adjClose` as lower-case words without accents."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"^\d+[a-z]?\. ", "", name))
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W_]+", "".join(letters).casefold().replace("%", " pct ")))


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """The name without what adds nothing: `Close Price` is `close`."""
    parts = [word for word in name_words(name) if word not in _FILLERS]
    return "".join(parts or name_words(name))


def name_tiers(*tiers: str) -> list[frozenset[str]]:
    """The keys of the names in each text."""
    return [frozenset(map(name_key, tier.split())) for tier in tiers]
