"""The one reader of delimited rows, which streams and leaves every cell as text.

tables/text.py hands it whatever polars cannot parse. Tables of prose, such as captions, use it
alone: they have no numbers to tell a header by, so theirs is found by its names.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from trainshed.errors import UserError

SEPARATORS = ",\t;|"
_TITLE_LINES = 30

Cells = list[str]
# The number of its first line, that line, its cells, and what is wrong with its quotes.
Row = tuple[int, str, Cells, str | None]


class NamedHeader(NamedTuple):
    names: Cells
    separator: str
    is_padded: bool  # as in `id, text`
    line: int
    below: Iterator[str]


def split_rows(
    lines: Iterable[str],
    separator: str,
    *,
    first: int = 1,
    padded: bool = True,
    strict: bool = True,
    starts_row: Callable[[str], bool] | None = None,
) -> Iterator[Row]:
    """`lines` end in their line breaks. With `padded`, spaces after a separator are dropped.

    A stray quote swallows no line: its row is cut at every separator, and has a fault. A quote is
    also stray if it reaches into a line of which `starts_row` holds.
    """
    source, read, again = iter(lines), list[str](), list[str]()

    def remembered() -> Iterator[str]:
        while (line := again.pop() if again else next(source, None)) is not None:
            read.append(line)
            if starts_row and len(read) > 1 and starts_row(line):
                raise csv.Error("it reaches into the next row")
            yield line

    while True:
        reader = csv.reader(
            remembered(), delimiter=separator, skipinitialspace=padded, strict=strict
        )
        try:
            for cells in reader:
                yield first, read[0], cells, None
                first += len(read)
                read.clear()
            return
        except csv.Error as error:
            yield first, read[0], read[0].removesuffix("\n").split(separator), str(error)
            first += 1
            again += reversed(read[1:])
            read.clear()


def find_named_header(
    lines: Iterable[str], is_header: Callable[[Cells], bool], titles: int = _TITLE_LINES
) -> NamedHeader | None:
    """The first of `titles` lines that some separator cuts into a header."""
    rest = iter(lines)
    start = list(islice(rest, titles))
    for number, line in enumerate(start, 1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            if is_header(names := _cells(line, separator, padded=True)):
                is_padded = _cells(line, separator, padded=False)[-1].startswith(" ")
                return NamedHeader(names, separator, is_padded, number, chain(start[number:], rest))
    return None


def _cells(line: str, separator: str, *, padded: bool) -> Cells:
    _, _, cells, fault = next(split_rows([line], separator, padded=padded))
    return list(map(unquoted, cells)) if fault else cells


def body_rows(rows: Iterable[Row], header: Cells) -> Iterator[Row]:
    """Without trailing separators, blank rows, and the headers that joined files repeat."""
    for row in rows:
        cells = row[2]
        while len(cells) > len(header) and not cells[-1].strip():
            cells.pop()
        if cells != header and any(map(str.strip, cells)):
            yield row


def unquoted(text: str) -> str:
    quoted = re.fullmatch(r' *"((?:[^"]|"")*)"[,;\t ]*', text)
    return quoted[1].replace('""', '"') if quoted else text


def starts_with_file(line: str, separator: str, file_name: re.Pattern[str]) -> bool:
    first, found, _ = line.partition(separator)
    return bool(found and file_name.search(first.strip(' "')))


def caption_table(
    text: str, label: str, file_name: re.Pattern[str], caption_in: Callable[[Cells], int | None]
) -> tuple[Cells, Iterator[Cells]] | None:
    """The header and the rows of a list of files. `caption_in` finds the captions' column."""
    lines = (f"{line}\n" for line in text.split("\n"))
    found = find_named_header(lines, lambda names: caption_in(names) is not None)
    if not found:
        return None
    while not found.names[-1].strip():
        found.names.pop()
    return found.names, caption_rows(found, label, file_name, caption_in(found.names) or 0)


def caption_rows(
    header: NamedHeader, label: str, file_name: re.Pattern[str], caption: int
) -> Iterator[Cells]:
    """As wide as the header. If the caption comes last, its separators need no quotes."""
    separator, width = header.separator, len(header.names)
    rows = split_rows(
        header.below,
        separator,
        first=header.line + 1,
        starts_row=lambda line: starts_with_file(line, separator, file_name),
    )
    mended = (
        (number, line, list(map(unquoted, cells)) if fault else cells, fault)
        for number, line, cells, fault in rows
        if line.strip() != "```"
    )
    for number, line, cells, _ in body_rows(mended, header.names):
        if len(cells) <= width:
            yield cells + [""] * (width - len(cells))
        elif caption == width - 1:
            yield [*cells[:caption], _rest_of(line, cells, separator, caption)]
        else:
            raise UserError(
                f"{label}, line {number}: it has more than {width} fields. Put its caption in "
                "quotes."
            )


def _rest_of(line: str, cells: Cells, separator: str, start: int) -> str:
    """From the line itself if possible, which still has the caption's spaces and quotes."""
    *first, rest = line.removesuffix("\n").split(separator, start)
    if any(part.count('"') % 2 for part in (*first, rest)):
        rest = separator.join(cells[start:])
    return rest.rstrip(separator)
