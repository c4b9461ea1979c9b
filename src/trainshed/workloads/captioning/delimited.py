"""Rows of a text file whose last field may be prose, with separators and quotes of its own.

The table reader tells a header from data by the numbers below it, and these files have none.
"""

import csv
import io
import re
from collections.abc import Callable

from trainshed.workloads.captioning.images import SUFFIXES

_SEPARATORS = "\t,;|"
_TITLE_LINES = 30
_FILE = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})(?:\.\d+)?"
# Flickr8k's `name.jpg#0<TAB>caption`, and a name and a caption without the number or a header.
_PAIR = re.compile(
    rf"""\s*"?([^\t;|"]*?{_FILE}|[^\s,;|"]+(?=\#\d))(?:\#\d+)?"?(?: *[\t,;|] *| +|$)(.*)""",
    re.IGNORECASE,
)

Rows = list[list[str]]


def with_header(text: str, is_header: Callable[[list[str]], bool]) -> Rows | None:
    """The header and the rows below it, if one of the first lines is a header."""
    lines = text.split("\n", _TITLE_LINES)
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            if separator in line and is_header(_cells(line, separator)):
                return _rows("\n".join(lines[index:]), separator)
    return None


def pairs(text: str) -> tuple[Rows, list[int]]:
    """Name and caption from each line, and the numbers of the lines that hold no such pair."""
    rows, others = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if found := _PAIR.fullmatch(line):
            rows.append([found[1].strip(), _unquoted(found[2].strip())])
        elif line.strip(' \t,;|"'):
            others.append(number)
    return rows, others


def _unquoted(text: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"[,;\t]*', text)
    return quoted[1].replace('""', '"') if quoted else text


def _rows(text: str, separator: str) -> Rows:
    try:
        rows = _parsed(text, separator)
    except csv.Error:  # a stray quote must not swallow the lines after it
        rows = [_cells(line, separator) for line in text.split("\n")]
    header = rows[0]
    while not header[-1].strip():
        header.pop()
    last = len(header) - 1
    return [[*row[:last], separator.join(row[last:]).rstrip(separator)] for row in rows if row]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(iter(_parsed(line, separator)), [])
    except csv.Error:
        return [_unquoted(cell.strip()) for cell in line.split(separator)]


def _parsed(text: str, separator: str) -> Rows:
    padded = re.search(rf'{re.escape(separator)} +"', text[:10_000]) is not None
    lines = io.StringIO(text)
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True))
