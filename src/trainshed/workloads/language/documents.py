"""The documents in people's files, as UTF-8 with `\\n` line ends, a little at a time."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from trainshed.config.errors import UserError
from trainshed.tables.files import File
from trainshed.tables.parts import Part, damaged
from trainshed.workloads.language import records
from trainshed.workloads.language.decoding import AS_WINDOWS, NoText, decoded, encoding_of

_PACKED = r"(\.(gz|gzip|zst|zstd|bz2|xz))?$"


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
        return _documents(records.from_parquet(part, column))
    encoding = encoding_of(part.head)
    start, text = part.head.decode(encoding, "ignore").lstrip("\ufeff"), decoded(part, encoding)
    is_data = _is_named(part, "json") and records.holds_records(start, column)
    if is_data or _is_named(part, "jsonl|ndjson"):
        start = start.replace("\r", "\n")
        return _documents(records.from_json(text, start, part, column, problems))
    if _is_named(part, "csv|tsv"):
        return _documents(records.from_csv(text, part, column, problems))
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
