"""The documents in people's files, as UTF-8 with `\\n` line ends, a little at a time."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from trainshed.errors import UserError
from trainshed.tables.files import File
from trainshed.tables.parts import HEAD_BYTES, Part, damaged
from trainshed.workloads.language import records
from trainshed.workloads.language.decoding import NoText, decoded

_PACKED = r"(\.(gz|gzip|zst|zstd|bz2|xz))?$"


class Chunk(NamedTuple):
    text: bytes
    opens: bool  # whether a document starts with it


def is_wanted(name: str) -> bool:
    """Whether to open a file that was found in a folder or an archive."""
    unwanted = ("__pycache__", "__MACOSX", "node_modules", "_SUCCESS")
    return not any(each.startswith(".") or each in unwanted for each in PurePosixPath(name).parts)


def read_files(
    files: list[File], column: str | None, problems: list[str], encoding: str | None = None
) -> Iterator[Chunk]:
    """What is skipped is noted in `problems`."""
    for file in files:
        with file.local() as path:
            for part in _parts(file, path, encoding):
                try:
                    yield from _read(part, column, problems)
                except NoText as problem:
                    problems.append(f"{part.name} {problem}")


def _parts(file: File, path: Path, encoding: str | None) -> Iterator[Part]:
    if not file.name.lower().endswith(".zip"):  # a .docx or a .jar is no corpus
        yield Part.at(path, file.name, file.label, encoding)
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
                label = f"{name} in {file.label}"
                yield Part(name, label, member.compress_size, opener, encoding=encoding)


def _read(part: Part, column: str | None, problems: list[str]) -> Iterator[Chunk]:
    if part.head.startswith(b"PAR1"):
        return _documents(records.from_parquet(part, column))
    start, text = _with_start(decoded(part))
    is_data = _is_named(part, "json") and records.holds_records(start, column)
    if is_data or _is_named(part, "jsonl|ndjson"):
        return _documents(records.from_json(text, start, part, column, problems))
    if _is_named(part, "csv|tsv"):
        return _documents(records.from_csv(text, part, column, problems))
    return (Chunk(_utf8(each), not index) for index, each in enumerate(text))


def _with_start(text: Iterator[str]) -> tuple[str, Iterator[str]]:
    held = list[str]()
    while sum(map(len, held)) < HEAD_BYTES and (piece := next(text, "")):
        held.append(piece)
    return "".join(held)[:HEAD_BYTES], chain(held, text)


def _is_named(part: Part, suffixes: str) -> bool:
    return bool(re.search(rf"\.({suffixes}){_PACKED}", part.name, re.IGNORECASE))


def _documents(values: Iterable[Any]) -> Iterator[Chunk]:
    for value in values:
        if isinstance(value, str) and value and not value.isspace():
            yield Chunk(_utf8(value.replace("\r\n", "\n").replace("\r", "\n")), True)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can spell half of a surrogate pair
