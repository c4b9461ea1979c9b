"""The paths and captions in a JSON file or a table. Cells stay text: 007 is a caption."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from trainshed.config.errors import UserError
from trainshed.tables.encoding import detect_encoding
from trainshed.tables.files import find_files
from trainshed.tables.formats import open_sheets
from trainshed.tables.limits import MB, check_size
from trainshed.tables.parts import HEAD_BYTES, open_parts

LIST_BYTES = 1024 * MB
VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|mxf)$", re.I)
# In order of preference, and without their spaces and marks.
_PATH_KEYS = ("path", "videopath", "filepath", "filename", "file", "video", "clip", "clippath")
_CAPTION_KEYS = ("cap", "caption", "captions", "text", "prompt", "description")
_SEPARATORS = "\t,;|"
_TITLE_LINES = 30

Pairs = Iterator[tuple[Any, Any]]


def read_pairs(file: Path) -> Pairs:
    check_size(file.stat().st_size, str(file), LIST_BYTES)
    if file.suffix.lower() in (".json", ".jsonl"):
        yield from _from_json(file)
        return
    for part in open_parts(find_files(str(file))[0]):
        if not part.head.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            yield from _from_text(as_text(b"".join(part.blocks())), file)
            continue
        sheet = open_sheets(part)[0]  # Parquet or a workbook
        names = sheet.sample.columns
        columns = [names[place] for place in _require_roles(names, file)]
        for chunk in sheet.chunks(columns):
            yield from filter(any, chunk.select(columns).iter_rows())


def as_text(content: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in content[:4]:
            return content.decode("utf-8-sig")
    encoding = detect_encoding(content[:HEAD_BYTES])
    return content.decode("cp1252" if encoding in (None, "utf-8") else str(encoding), "replace")


def _from_json(file: Path) -> Pairs:
    records = _records(file)
    keys = list({key: 0 for record in records if isinstance(record, dict) for key in record})
    if records:
        path, caption = (keys[place] for place in _require_roles(keys, file))
    for record in records:
        yield (record.get(path), record.get(caption)) if isinstance(record, dict) else ("", "")


def _records(file: Path) -> list[Any]:
    """A JSON array, one under a single key, or one object a line."""
    values, end, space = [], 0, re.compile(r"\s*")
    try:
        text, decoder = as_text(file.read_bytes()), json.JSONDecoder(strict=False)
        while (gap := space.match(text, end)) and gap.end() < len(text):
            value, end = decoder.raw_decode(text, gap.end())
            values.append(value)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. Mend it there.") from None
    if len(values) == 1 and isinstance(values[0], dict) and len(values[0]) == 1:
        (inner,) = values[0].values()
        values = [inner] if isinstance(inner, list) else values
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _from_text(text: str, file: Path) -> Pairs:
    """The general reader finds a header by the numbers below it, and these rows are prose."""
    lines = io.StringIO(text, newline=None)
    first = list(islice(lines, _TITLE_LINES))
    separator, skip, width, (path, caption) = _layout(first, file)
    lines.seek(0)
    padded = f"{separator} " in first[skip - 1] if skip else f'{separator} "' in first[0]
    reader = csv.reader(islice(lines, skip, None), delimiter=separator, skipinitialspace=padded)
    line = skip + 1
    try:
        for row in reader:
            if any(row[width:]) and caption == width - 1:
                row[caption:] = [separator.join(row[caption:])]  # a caption without its quotes
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"it has more than {width} fields")
            if any(_starts_with_video(each, separator) for each in "".join(row).split("\n")[1:]):
                raise csv.Error("a quote is never closed")
            if any(cell.strip() for cell in row):
                row += [""] * width
                yield row[path], row[caption]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{file}, line {line}: {error}. Put its caption in quotes.") from None


def _layout(lines: list[str], file: Path) -> tuple[str, int, int, tuple[int, int]]:
    """The separator, the lines before the data, the columns, and those of path and caption."""
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            if roles := _roles(cells):
                return separator, number + 1, len(cells), roles
    filled = [line for line in lines if line.strip()] or [""]
    for separator in _SEPARATORS:
        if _starts_with_video(filled[0], separator):
            return separator, 0, 2, (0, 1)  # no header: a path, and the rest is its caption
    raise _no_roles(re.split(f"[{_SEPARATORS}]", filled[0].strip()), file)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _starts_with_video(line: str, separator: str) -> bool:
    return separator in line and bool(VIDEO.search(_cells(line, separator)[0]))


def _roles(names: Sequence[str]) -> tuple[int, int] | None:
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    path, caption = (
        next((plain.index(key) for key in keys if key in plain), None)
        for keys in (_PATH_KEYS, _CAPTION_KEYS)
    )
    return None if path is None or caption is None else (path, caption)


def _require_roles(names: Sequence[str], file: Path) -> tuple[int, int]:
    if not (roles := _roles(names)):
        raise _no_roles(names, file)
    return roles


def _no_roles(names: Sequence[str], file: Path) -> UserError:
    return UserError(
        f"{file} needs a `path` and a `cap` (or `caption`) for each clip, but it has "
        f"{', '.join(repr(name[:40]) for name in names[:8] if name) or 'no named fields'}. "
        "Rename them, or name another list with data.list_path."
    )
