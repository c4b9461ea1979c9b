"""The texts in files that hold one for each row or record: Parquet, CSV and JSON.

What is left out is noted in `problems`.
"""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from trainshed.files.text import decode
from trainshed.tables.limits import MB
from trainshed.tables.parts import Part, damaged
from trainshed.workloads.language.decoding import RECORD_BYTES, NoText, check_record, lines_of

TEXT_COLUMNS = ("text", "content", "body", "document", "code", "article", "story")
_PARQUET_ROWS = 64
_TITLE_ROWS = 8  # that may stand above a header
_JSON = json.JSONDecoder(strict=False)  # people write raw tabs into strings
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


def _text_column(names: Iterable[str], wanted: str | None) -> str | None:
    found = {name.strip().lower(): name for name in names}
    choices = [wanted.strip().lower()] if wanted else TEXT_COLUMNS
    return next((found[name] for name in choices if name in found), None)


def _no_column(names: Iterable[str], wanted: str | None) -> NoText:
    listed = ", ".join(name[:30] for name in list(names)[:12]) or "none"
    return NoText(f"has no column {wanted or 'text'}; set data.column to one of its own: {listed}")


def from_parquet(part: Part, wanted: str | None) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with _seekable(part) as stream:
        try:
            file = ParquetFile(stream, buffer_size=MB, pre_buffer=False)
            kinds = {field.name: str(field.type) for field in file.schema_arrow}
            texts = [name for name, kind in kinds.items() if _holds_text(kind)]
            if not (column := _text_column(texts, wanted)):
                raise _no_column(texts, wanted)
            for batch in file.iter_batches(_PARQUET_ROWS, columns=[column], use_threads=False):
                for value in batch.column(0).to_pylist():
                    is_raw = isinstance(value, bytes)
                    yield decode(value, part.label, part.encoding) if is_raw else value
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise damaged(part.label, error) from None


@contextmanager
def _seekable(part: Part) -> Iterator[IO[bytes]]:
    """A packed file is unpacked to disk, since it may not fit in memory."""
    is_plain = part.path and not part.compression
    with part.opener() if is_plain else tempfile.TemporaryFile() as stream:
        if not is_plain:
            stream.writelines(part.blocks(MB))
        yield stream


def _holds_text(kind: str) -> bool:
    return bool(re.match(r"(dictionary<values=)?(large_)?(string|binary)", kind))


def from_csv(
    text: Iterator[str], part: Part, wanted: str | None, problems: list[str]
) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_BYTES))
    header, mark, lines = _header(lines_of(text, part), wanted)
    at, width, ragged = header.index(_text_column(header, wanted) or ""), len(header), 0
    padded = header[-1].startswith(" ")  # as in `id, text`
    header = [name.lstrip(" ") for name in header] if padded else header
    for cells in _rows(lines, mark, padded=padded):
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if cells == header or not any(map(str.strip, cells)):  # joined files repeat the header
            continue
        if at < len(cells) <= width:
            yield cells[at]
        elif at == width - 1 < len(cells):  # the last column's commas need no quotes
            yield mark.join(cells[at:])
        else:
            ragged += 1
    if ragged:
        problems.append(f"{part.name} has rows with too many or too few fields ({ragged:,})")


def _header(lines: Iterator[str], wanted: str | None) -> tuple[list[str], str, Iterator[str]]:
    """The names, the separator, and the lines below them."""
    start, first = list(islice(lines, _TITLE_ROWS)), list[str]()
    for number, line in enumerate(start, 1):
        mark = max(",\t;|", key=line.count)
        names = next(csv.reader([line], delimiter=mark), [])
        if _text_column(names, wanted):
            return names, mark, chain(start[number:], lines)
        first = first or names
    raise _no_column(first, wanted)


def _rows(lines: Iterator[str], mark: str, *, padded: bool) -> Iterator[list[str]]:
    """A quote that does not close its field is text, as in most TSV, and swallows no line."""
    read, again = list[str](), list[str]()

    def noted() -> Iterator[str]:
        while (line := again.pop() if again else next(lines, None)) is not None:
            read.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(noted(), delimiter=mark, skipinitialspace=padded, strict=True):
                read.clear()
                yield cells
            return
        except csv.Error:
            yield read[0].removesuffix("\n").split(mark)
            again += read[:0:-1]
            read.clear()


def holds_records(start: str, wanted: str | None) -> bool:
    """Whether a .json file is data, and not just one more file of a source tree."""
    names = "|".join(TEXT_COLUMNS)
    signs = rf'\A\s*\[\s*[{{"]|\A\s*\{{.*\}}\s*\n\{{|"({names})"\s*:\s*(\[\s*|\{{\s*"0"\s*:\s*)?"'
    return bool(wanted or re.search(signs, start, re.IGNORECASE))


def from_json(
    text: Iterator[str], start: str, part: Part, wanted: str | None, problems: list[str]
) -> Iterator[str]:
    is_spread = re.match(r'\s*(\[\s*[{"]|\[?\s*$|\{\s*\n)', start)
    records = _json_values(text, part) if is_spread else _json_lines(text, part, problems)
    first = list(islice(records, 2))
    records = _unwrapped(first[0], wanted) if len(first) == 1 else chain(first, records)
    return _fields(records, wanted, problems, part.name)


def _unwrapped(whole: Any, wanted: str | None) -> Iterator[Any]:
    """The records of a file's only value: itself, a list in it, or a column as pandas saves it."""
    fields = whole if isinstance(whole, dict) else {}
    if column := _text_column(fields, wanted):
        texts = fields[column]
        if isinstance(texts, dict | list):
            return iter(texts.values() if isinstance(texts, dict) else texts)
        return iter([whole])
    lists = (each for each in fields.values() if isinstance(each, list) and each)
    tables = [each for each in lists if isinstance(each[0], dict)]
    return chain(*tables) if tables else iter([whole])


def _json_lines(text: Iterator[str], part: Part, problems: list[str]) -> Iterator[Any]:
    broken, first = 0, 0
    for number, line in enumerate(lines_of(text, part), 1):
        try:
            if line.strip():
                yield _JSON.decode(line.rstrip().removesuffix(","))
        except (ValueError, RecursionError):
            broken, first = broken + 1, first or number
    if broken:
        problems.append(
            f"{part.name} has lines that are not JSON ({broken:,}, from line {first:,})"
        )


def _json_values(text: Iterator[str], part: Part) -> Iterator[Any]:
    """The objects of an array, or objects that each span several lines."""
    rest = ""
    for block in text:
        rest, at = rest + block, 0
        try:
            while (at := _BETWEEN_RECORDS.match(rest, at).end()) < len(rest):  # type: ignore[union-attr]
                value, at = _JSON.raw_decode(rest, at)
                yield value
        except (ValueError, RecursionError):
            pass  # the next block may complete it
        check_record(rest := rest[at:], part)
    if rest:
        raise damaged(part.label, "a record is not JSON")


def _fields(
    records: Iterator[Any], wanted: str | None, problems: list[str], name: str
) -> Iterator[str]:
    column, lacking, seen = None, 0, list[str]()
    for record in records:
        fields = record if isinstance(record, dict) else {wanted or "text": record}
        if not column:
            seen = [key for key, value in fields.items() if isinstance(value, str | None)] or seen
            column = _text_column(seen, wanted)
        if isinstance(value := fields.get(column), str):
            yield value
        else:
            lacking += 1
    if lacking and not column:
        raise _no_column(seen, wanted)
    if lacking:
        problems.append(f"{name} has records without {column} ({lacking:,})")
