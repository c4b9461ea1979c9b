"""The paths and captions in a list of clips: JSON, delimited text, Parquet or Excel."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trainshed.errors import UserError
from trainshed.tables import prose
from trainshed.tables.caption_lists import (
    MAX_LIST_BYTES,
    ListReader,
    ListRow,
    is_parquet_or_workbook,
    json_values,
    texts_in,
)
from trainshed.tables.files import find_files
from trainshed.tables.limits import check_size
from trainshed.tables.parts import Part, open_parts

VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|mxf)$", re.I)


def _no_columns(header: Sequence[str], label: str) -> UserError:
    return UserError(
        f"{label} needs a `path` and a `cap` (or `caption`) for each clip, but it has "
        f"{', '.join(repr(name[:40]) for name in header[:8] if name) or 'no named fields'}. "
        "Rename them, or name another list with data.list_path."
    )


_READER = ListReader(
    VIDEO,
    ("path", "videopath", "filepath", "filename", "file", "video", "clip", "clippath"),
    ("cap", "caption", "captions", "text", "prompt", "description"),
    _no_columns,
)


def read_pairs(file: Path, encoding: str | None) -> Iterator[tuple[Any, list[str]]]:
    """The cell with each clip's path, and its captions."""
    check_size(file.stat().st_size, str(file), MAX_LIST_BYTES)
    for part in open_parts(find_files(str(file))[0], encoding):
        yield from ((row.name, row.captions) for row in _read_part(part, file))


def _read_part(part: Part, file: Path) -> Iterable[ListRow]:
    if is_parquet_or_workbook(part):
        return _READER.read_sheets(part)[0]
    text, label = prose.as_text(part), str(file)
    if re.search(r"\.jsonl?(\.\w+)?$", file.name, re.I):
        records = _records(json_values(text, label))
        return _READER.read_records(records, label) if records else []
    return _READER.read_delimited(text, label) or _without_header(text.lstrip().split("\n"), label)


def _records(values: list[Any]) -> list[Any]:
    """An array, one inside an object, captions by path, or one object a line."""
    match values:
        case [list(records)]:
            return records
        case [dict(tree)] if tree and all(map(VIDEO.search, tree)):
            return [
                {"path": path} | (each if isinstance(each, dict) else {"cap": each})
                for path, each in tree.items()
            ]
        case [dict(tree)] if not _READER.find_columns(list(tree)):
            arrays = [each for each in tree.values() if isinstance(each, list)]
            return arrays[0] if len(arrays) == 1 else values
    return values


def _without_header(lines: list[str], label: str) -> list[ListRow]:
    """A path, and the rest of the line is its caption."""
    for separator in prose.SEPARATORS:
        if (table := prose.Delimited(lines, separator, label, VIDEO)).starts_with_file(0):
            pairs = list(table.rows(0, ["path", "cap"], 1))
            if all(re.search(r"\t|^[\d.]+[,;|]|[,;|][\d.]+$", caption) for _, caption in pairs):
                raise UserError(f"{label} has more than two columns. Add a header that names them.")
            return [ListRow(path, texts_in(caption)) for path, caption in pairs]
    raise _no_columns(re.split(f"[{prose.SEPARATORS}]", lines[0].strip()), label)
