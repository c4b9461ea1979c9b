"""Lists of images or clips with their captions. Cells stay text: 007 is a caption."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainshed.errors import UserError
from trainshed.files.limits import MB
from trainshed.files.parts import Part
from trainshed.tables.delimited import caption_table
from trainshed.tables.formats import open_sheets
from trainshed.tables.sheet import Sheet

MAX_LIST_BYTES = 1024 * MB  # a list is read whole
_SPLIT_COLUMNS = ("splits?", "sets?", "subsets?")


class ListRow(NamedTuple):
    name: Any  # the cell that names the file
    captions: list[str]
    split: str = ""
    is_header: bool = False  # files that were joined repeat their header


class _Positions(NamedTuple):
    name: int
    captions: list[int]
    split: int | None


@dataclass(frozen=True)
class ListReader:
    """Columns are given as patterns of their `plain_name`, in order of preference."""

    file_name: re.Pattern[str]  # finds the suffix of a listed file
    name_columns: Sequence[str]
    caption_columns: Sequence[str]
    no_columns: Callable[[Sequence[str], str], UserError]  # from a header and the list's label

    def find_columns(self, header: Sequence[str]) -> _Positions | None:
        names, captions, splits = (
            _matching(header, patterns)
            for patterns in (self.name_columns, self.caption_columns, _SPLIT_COLUMNS)
        )
        if not (names and captions):
            return None
        return _Positions(names[0], captions, min(splits, default=None))

    def read_sheets(self, part: Part) -> list[Iterator[ListRow]]:
        """The rows of Parquet, or of each sheet of a workbook that has the columns."""
        sheets = open_sheets(part)
        usable = [sheet for sheet in sheets if self.find_columns(sheet.sample.columns)]
        return [self._read_sheet(sheet) for sheet in usable or sheets[:1]]

    def _read_sheet(self, sheet: Sheet) -> Iterator[ListRow]:
        header = sheet.sample.columns
        name, captions, split = self._require_columns(header, sheet.label)
        used = [column for at, column in enumerate(header) if at in (name, *captions, split)]
        cells = (row for chunk in sheet.chunks(used) for row in chunk.select(used).iter_rows())
        return (row for row in self._rows(used, cells, sheet.label) if row.name or row.captions)

    def read_records(self, records: list[Any], label: str) -> Iterator[ListRow]:
        """A record that is no JSON object gives an empty row."""
        objects = [record if isinstance(record, dict) else {} for record in records]
        header = list(dict.fromkeys(key for record in objects for key in record))
        return self._rows(header, ([each.get(key) for key in header] for each in objects), label)

    def read_delimited(self, text: str, label: str) -> Iterator[ListRow] | None:
        """None if the text has no header that names the columns."""

        def last_caption(header: Sequence[str]) -> int | None:
            return max(found.captions) if (found := self.find_columns(header)) else None

        table = caption_table(text, label, self.file_name, last_caption)
        return self._rows(*table, label) if table else None

    def _require_columns(self, header: Sequence[str], label: str) -> _Positions:
        if not (found := self.find_columns(header)):
            raise self.no_columns(header, label)
        return found

    def _rows(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], label: str
    ) -> Iterator[ListRow]:
        name, captions, split = self._require_columns(header, label)
        for row in rows:
            texts = [text for at in captions for text in texts_in(row[at])]
            split_name = "" if split is None else str(row[split])
            yield ListRow(row[name], texts, split_name, row[name] == header[name])


def _matching(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The columns that match the first pattern that any of them matches."""
    names = list(map(plain_name, header))
    for pattern in patterns:
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


def plain_name(column: str) -> str:
    """In lower case, without spaces and marks."""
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
