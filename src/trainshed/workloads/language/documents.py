"""The documents in people's files, as UTF-8 with `\\n` line ends, a little at a time."""

import csv
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from trainshed.config.errors import UserError
from trainshed.tables.files import File
from trainshed.tables.limits import MB
from trainshed.tables.parts import Part, damaged
from trainshed.workloads.language.decoding import (
    AS_WINDOWS,
    RECORD_BYTES,
    NoText,
    check_record,
    decoded,
    encoding_of,
    lines_of,
)

TEXT_COLUMNS = ("text", "content", "body", "document", "code", "article", "story")
_PACKED = r"(\.(gz|gzip|zst|zstd|bz2|xz))?$"
_PARQUET_ROWS = 64
_TITLE_ROWS = 8  # that may stand above a header
_JSON = json.JSONDecoder(strict=False)  # people write raw tabs into strings
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


class Chunk(NamedTuple):
    text: bytes
    opens: bool  # whether a document starts with it


def is_wanted(name: str) -> bool:
    """Whether to open a file that was found in a folder or an archive."""
    unwanted = ("__pycache__", "__MACOSX", "node_modules", "_SUCCESS")
    return not any(each.startswith(".") or each in unwanted for each in PurePosixPath(name).parts)


def read_files(files: list[File], column: str | None, problems: list[str]) -> Iterator[Chunk]:
    """What is skipped is noted in `problems`."""
    for file in files:
        with file.local() as path:
            for part in _parts(file, path):
                try:
                    yield from _read(part, column, problems)
                except NoText as problem:
                    problems.append(f"{part.name} {problem}")


def _parts(file: File, path: Path) -> Iterator[Part]:
    if not file.name.lower().endswith(".zip"):  # a .docx or a .jar is no corpus
        yield Part(file.name, file.label, path.stat().st_size, lambda: path.open("rb"), path)
        return
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise damaged(file.label, error) from None
    with archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if member.flag_bits & 1:
                raise UserError(f"{file.label} is protected by a password. Unpack it first.")
            if is_wanted(name := member.filename) and not member.is_dir():
                opener = partial(archive.open, member)
                yield Part(name, f"{name} in {file.label}", member.compress_size, opener)


def _read(part: Part, column: str | None, problems: list[str]) -> Iterator[Chunk]:
    if part.head.startswith(b"PAR1"):
        return _documents(_parquet(part, column))
    encoding = encoding_of(part.head)
    start, text = part.head.decode(encoding, "ignore").lstrip("\ufeff"), decoded(part, encoding)
    if _is_named(part, "jsonl|ndjson") or (_is_named(part, "json") and _has_text(start, column)):
        records = _json_lines if _is_json_lines(start) else _json_values
        return _documents(_fields(records(text, part, problems), column, problems, part.name))
    if _is_named(part, "csv|tsv"):
        return _documents(_csv(lines_of(text, part), column, part))
    return (Chunk(_utf8(each), not index) for index, each in enumerate(text))


def _is_named(part: Part, suffixes: str) -> bool:
    return bool(re.search(rf"\.({suffixes}){_PACKED}", part.name, re.IGNORECASE))


def _documents(values: Iterable[Any]) -> Iterator[Chunk]:
    for value in values:
        if isinstance(value, bytes):
            value = value.decode(errors=AS_WINDOWS)
        if isinstance(value, str) and value and not value.isspace():
            yield Chunk(_utf8(value.replace("\r\n", "\n").replace("\r", "\n")), True)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can spell half of a surrogate pair


def _text_column(names: Iterable[str], wanted: str | None) -> str | None:
    found = {name.strip().lower(): name for name in names}
    choices = [wanted.strip().lower()] if wanted else TEXT_COLUMNS
    return next((found[name] for name in choices if name in found), None)


def _no_column(names: Iterable[str], wanted: str | None) -> NoText:
    listed = ", ".join(name[:30] for name in list(names)[:12]) or "none"
    return NoText(f"has no column {wanted or 'text'}; set data.column to one of its own: {listed}")


def _parquet(part: Part, wanted: str | None) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with part.seekable() as stream:
            file = ParquetFile(stream, buffer_size=MB, pre_buffer=False)
            kinds = {field.name: str(field.type) for field in file.schema_arrow}
            texts = [name for name, kind in kinds.items() if _holds_text(kind)]
            if not (column := _text_column(texts, wanted)):
                raise _no_column(texts, wanted)
            for batch in file.iter_batches(_PARQUET_ROWS, columns=[column], use_threads=False):
                yield from batch.column(0).cast(pa.large_binary()).to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise damaged(part.label, error) from None


def _holds_text(kind: str) -> bool:
    return bool(re.match(r"(dictionary<values=)?(large_)?(string|binary)", kind))


def _csv(lines: Iterator[str], wanted: str | None, part: Part) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_BYTES))
    start = list(islice(lines, _TITLE_ROWS))
    marks = [max(",\t;|", key=line.count) for line in start]
    try:
        headers = [
            next(csv.reader([h], delimiter=m), []) for h, m in zip(start, marks, strict=True)
        ]
        found = [(row, name) for row, h in enumerate(headers) if (name := _text_column(h, wanted))]
        if not found:
            raise _no_column(headers[0], wanted)
        row, column = found[0]
        at = headers[row].index(column)
        rows = csv.reader(chain(start[row + 1 :], lines), delimiter=marks[row])
        yield from (cells[at] for cells in rows if len(cells) > at)
    except csv.Error as error:
        raise damaged(part.label, error) from None


def _has_text(start: str, wanted: str | None) -> bool:
    """Whether a .json file holds records, and is not just one more file of a source tree."""
    names = "|".join(map(re.escape, [wanted] if wanted else TEXT_COLUMNS))
    is_records = re.match(r"\s*\[\s*\{", start) or _is_json_lines(start)
    return bool(is_records and (wanted or re.search(rf'(?i)"({names})"\s*:\s*"', start)))


def _is_json_lines(start: str) -> bool:
    return not re.match(r"\s*(\[\s*\{|\[?\s*$|\{\s*\n)", start)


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


def _json_values(text: Iterator[str], part: Part, _: list[str]) -> Iterator[Any]:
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
            seen = [key for key, value in fields.items() if isinstance(value, str)] or seen
            column = _text_column(seen, wanted)
        if isinstance(value := fields.get(column), str):
            yield value
        else:
            lacking += 1
    if lacking and not column:
        raise _no_column(seen, wanted)
    if lacking:
        problems.append(f"{name} has records without {column} ({lacking:,})")
