"""The documents in people's files, as UTF-8 with `\\n` line ends, a little at a time.

A text file is one document; Parquet, CSV and JSON hold one for each row or record. What is left
out is noted in `problems`.
"""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from trainshed.errors import UserError
from trainshed.files.find import File
from trainshed.files.limits import MB
from trainshed.files.parts import HEAD_BYTES, Part, damaged, members_of, open_zip
from trainshed.files.text import decode
from trainshed.tables.delimited import SEPARATORS, body_rows, find_named_header, split_rows

RECORD_BYTES = 64 * MB
_MISTAKEN_FOR_TEXT = {
    rb".{257}ustar": "is a tar archive; unpack it first",
    rb"%PDF": "is not text but a PDF; extract its text first",
    rb"ARROW1\0|\xff{4}|SQLite format 3\0|\x80[\x02-\x05]": "is binary data; save it as Parquet",
    rb"version https://git-lfs": "is only a pointer to its content; run git lfs pull",
}
TEXT_COLUMNS = ("text", "content", "body", "document", "code", "article", "story")
_PARQUET_ROWS = 64
_ARROW_TEXT = re.compile(r"(dictionary<values=)?(large_)?(string|binary)")
_TITLE_ROWS = 8  # that may stand above a header
_JSON = json.JSONDecoder(strict=False)  # people write raw tabs into strings
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")


class Passage(NamedTuple):
    """A document, or a piece of a long one."""

    text: bytes
    starts_document: bool


class NoText(UserError):
    """A file that holds something else. Beside real text, it is skipped with a warning."""


def is_wanted(name: str) -> bool:
    """Whether to open a file that was found in a folder or an archive."""
    unwanted = ("__pycache__", "__MACOSX", "node_modules", "_SUCCESS")
    return not any(each.startswith(".") or each in unwanted for each in PurePosixPath(name).parts)


def read_files(
    files: list[File], column: str | None, problems: list[str], encoding: str | None = None
) -> Iterator[Passage]:
    for file in files:
        for part in _open(file, encoding):
            try:
                yield from _read(part, column, problems)
            except NoText as problem:
                problems.append(f"{part.name} {problem}")


def _open(file: File, encoding: str | None) -> Iterator[Part]:
    with file.local() as path:
        whole = Part.at(path, file.name, file.label, encoding)
        if not file.name.lower().endswith(".zip"):  # a .docx or a .jar is no corpus
            yield whole
            return
        with open_zip(path, file.label) as archive:
            yield from members_of(archive, whole, is_wanted)


def _read(part: Part, column: str | None, problems: list[str]) -> Iterator[Passage]:
    if part.head.startswith(b"PAR1"):
        return _documents(_from_parquet(part, column))
    start, text = _with_start(_decoded(part))
    if _has_suffix(part, "jsonl|ndjson") or (
        _has_suffix(part, "json") and _holds_records(start, column)
    ):
        return _documents(_from_json(text, start, part, column, problems))
    if _has_suffix(part, "csv|tsv"):
        return _documents(_from_csv(text, part, column, problems))
    return (Passage(_utf8(each), not index) for index, each in enumerate(text))


def _has_suffix(part: Part, suffixes: str) -> bool:
    return bool(
        re.search(rf"\.({suffixes})(\.(gz|gzip|zst|zstd|bz2|xz))?$", part.name, re.IGNORECASE)
    )


def _documents(values: Iterable[Any]) -> Iterator[Passage]:
    for value in values:
        if isinstance(value, str) and value and not value.isspace():
            yield Passage(_utf8(value.replace("\r\n", "\n").replace("\r", "\n")), True)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can spell half of a surrogate pair


def _decoded(part: Part) -> Iterator[str]:
    for magic, problem in _MISTAKEN_FOR_TEXT.items():
        if re.match(magic, part.head, re.DOTALL):
            raise NoText(problem)
    if not part.is_text:
        raise NoText("is not text")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    pieces = chain(part.decoded(MB), [""])
    return filter(None, (line_ends.decode(piece, final=not piece) for piece in pieces))


def _with_start(text: Iterator[str]) -> tuple[str, Iterator[str]]:
    held = list[str]()
    while sum(map(len, held)) < HEAD_BYTES and (piece := next(text, "")):
        held.append(piece)
    return "".join(held)[:HEAD_BYTES], chain(held, text)


def _lines(text: Iterator[str], part: Part) -> Iterator[str]:
    rest = ""
    for block in text:
        *lines, rest = (rest + block).split("\n")
        _check_length(max([rest, *lines], key=len), part)
        yield from (f"{line}\n" for line in lines)
    yield rest


def _check_length(text: str, part: Part) -> None:
    if len(text) > RECORD_BYTES:
        raise UserError(
            f"{part.label} has a record of more than {RECORD_BYTES // MB} MB, which is the limit, "
            "or one that never ends. Save so long a document as a text file."
        )


def _text_column(names: Iterable[str], wanted: str | None) -> str | None:
    found = {name.strip().lower(): name for name in names}
    choices = [wanted.strip().lower()] if wanted else TEXT_COLUMNS
    return next((found[name] for name in choices if name in found), None)


def _no_column(names: Iterable[str], wanted: str | None) -> NoText:
    listed = ", ".join(name[:30] for name in list(names)[:12]) or "none"
    return NoText(f"has no column {wanted or 'text'}; set data.column to one of its own: {listed}")


def _from_parquet(part: Part, wanted: str | None) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with _seekable(part) as stream:
        try:
            file = ParquetFile(stream, buffer_size=MB, pre_buffer=False)
            texts = [each.name for each in file.schema_arrow if _ARROW_TEXT.match(str(each.type))]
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


def _from_csv(
    text: Iterator[str], part: Part, wanted: str | None, problems: list[str]
) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_BYTES))
    lines = _lines(text, part)
    first = next((line for line in lines if line != "\n"), "")
    header = find_named_header(
        chain([first], lines), lambda names: bool(_text_column(names, wanted)), _TITLE_ROWS
    )
    if not header:
        _, _, cells, _ = next(split_rows([first], max(SEPARATORS, key=first.count)))
        raise _no_column(cells, wanted)
    names, ragged = header.names, 0
    at = names.index(_text_column(names, wanted) or "")
    rows = split_rows(header.below, header.separator, padded=header.is_padded)
    for _, _, cells, _ in body_rows(rows, names):
        if at < len(cells) <= len(names):
            yield cells[at]
        elif at == len(names) - 1 < len(cells):  # the last column's commas need no quotes
            yield header.separator.join(cells[at:])
        else:
            ragged += 1
    if ragged:
        problems.append(f"{part.name} has rows with too many or too few fields ({ragged:,})")


def _holds_records(start: str, wanted: str | None) -> bool:
    """Whether a .json file is data, and not just one more file of a source tree."""
    names = "|".join(TEXT_COLUMNS)
    signs = rf'\A\s*\[\s*[{{"]|\A\s*\{{.*\}}\s*\n\{{|"({names})"\s*:\s*(\[\s*|\{{\s*"0"\s*:\s*)?"'
    return bool(wanted or re.search(signs, start, re.IGNORECASE))


def _from_json(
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
    for number, line in enumerate(_lines(text, part), 1):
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
        _check_length(rest := rest[at:], part)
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
