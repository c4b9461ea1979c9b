"""Lists of files with their captions. Cells stay text, and may hold separators and quotes.

The table reader tells a header from data by the numbers below it, and these files have none.
"""

import ast
import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trainshed.errors import UserError
from trainshed.files.parts import Part
from trainshed.files.text import Decoder

SEPARATORS = "\t,;|"
_TITLE_LINES = 30
Cells = list[str]


def is_binary_table(part: Part) -> bool:
    """Parquet or a workbook."""
    return part.head.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def as_text(part: Part) -> str:
    """All of it, with `\\n` as the only line end."""
    text = "".join(Decoder(part.label, part.encoding).decode(part.blocks()))
    return re.sub(r"\r{1,2}\n|\r", "\n", text.rstrip("\x1a\0"))


def json_values(text: str) -> list[Any]:
    """One for a JSON file, several for JSON Lines."""
    values, end, space, decoder = [], 0, re.compile(r"\s*"), json.JSONDecoder(strict=False)
    while (gap := space.match(text, end)) and gap.end() < len(text):
        value, end = decoder.raw_decode(text, gap.end())
        values.append(value)
    return values


def plain_name(column: str) -> str:
    return re.sub(r"[\W_]", "", column).lower()


def texts_in(cell: Any) -> list[str]:
    """A cell holds one text or a list of them, which pandas writes out as Python would."""
    if isinstance(cell, str) and re.fullmatch(r"""\[(['"].*['"])?\]""", cell.strip(), re.DOTALL):
        with suppress(SyntaxError, ValueError):
            cell = ast.literal_eval(cell.strip())
    if isinstance(cell, list):
        return [text for each in cell for text in texts_in(each)]
    if isinstance(cell, dict):
        return texts_in(cell.get("raw") or cell.get("caption") or cell.get("text"))
    text = "" if cell is None or cell != cell else str(cell).strip()  # NaN is not itself
    return [text] if text else []


def unquoted(text: str) -> str:
    quoted = re.fullmatch(r' *"((?:[^"]|"")*)"[,;\t ]*', text)
    return quoted[1].replace('""', '"') if quoted else text


@dataclass(frozen=True)
class Delimited:
    lines: list[str]
    separator: str
    label: str
    file_name: re.Pattern[str]  # a line that starts with one is never the rest of a caption

    def cells(self, index: int) -> Cells:
        return self._record(index, index + 1)[0]

    def starts_with_file(self, index: int) -> bool:
        first, separator, _ = self.lines[index].partition(self.separator)
        return bool(separator and self.file_name.search(first.strip(' "')))

    def rows(self, start: int, header: Cells, prose: int) -> Iterator[Cells]:
        """As wide as the header. If the prose comes last, its separators need no quotes."""
        width, end = len(header), start
        while (start := end) < len(self.lines):
            cells, end = self._record(start, len(self.lines))
            while len(cells) > width and not cells[-1].strip():
                cells.pop()
            if len(cells) > width and prose != width - 1:
                raise UserError(
                    f"{self.label}, line {start + 1}: it has more than {width} fields. Put its "
                    "caption in quotes."
                )
            cells = self._with_rest(cells, start, width) if len(cells) > width else cells
            if any(map(str.strip, cells)) and cells != header:  # joined files repeat the header
                yield cells + [""] * (width - len(cells))

    def _record(self, start: int, limit: int) -> tuple[Cells, int]:
        """The cells, and the line after them. A stray quote is text, and swallows no line."""
        if '"' in self.lines[start]:
            lines = (self.lines[index] + "\n" for index in range(start, limit))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            with suppress(csv.Error):
                cells, end = next(reader), start + reader.line_num
                if not any(map(self.starts_with_file, range(start + 1, end))):
                    return cells, end
        return list(map(unquoted, self.lines[start].split(self.separator))), start + 1

    def _with_rest(self, cells: Cells, start: int, width: int) -> Cells:
        """From the line itself if possible, which still has the prose's spaces and quotes."""
        *first, rest = self.lines[start].split(self.separator, width - 1)
        if rest.count('"') % 2 or any(cell.count('"') % 2 for cell in first):
            rest = self.separator.join(cells[width - 1 :])
        return [*cells[: width - 1], rest.rstrip(self.separator)]


def with_header(
    text: str, label: str, file_name: re.Pattern[str], prose_in: Callable[[Cells], int | None]
) -> tuple[Cells, Iterator[Cells]] | None:
    """The header and the rows below it. `prose_in` finds the captions' column in a header."""
    lines = text.split("\n")
    tables = [Delimited(lines, separator, label, file_name) for separator in SEPARATORS]
    for index in range(min(len(lines), _TITLE_LINES)):
        for table in tables:
            if (prose := prose_in(header := table.cells(index))) is not None:
                while not header[-1].strip():
                    header.pop()
                return header, table.rows(index + 1, header, prose)
    return None
