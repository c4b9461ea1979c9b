"""The paths and captions in a JSON file or a table. Cells stay text: 007 is a caption."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainshed.errors import UserError
from trainshed.tables import prose
from trainshed.tables.files import find_files
from trainshed.tables.formats import open_sheets
from trainshed.tables.limits import MB, check_size
from trainshed.tables.parts import open_parts

LIST_BYTES = 1024 * MB
VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|mxf)$", re.I)
# In order of preference, and without their spaces and marks.
_PATH_KEYS = ("path", "videopath", "filepath", "filename", "file", "video", "clip", "clippath")
_CAPTION_KEYS = ("cap", "caption", "captions", "text", "prompt", "description")

Pairs = Iterator[tuple[Any, Any]]


def read_pairs(file: Path, encoding: str | None) -> Pairs:
    check_size(file.stat().st_size, str(file), LIST_BYTES)
    for part in open_parts(find_files(str(file))[0], encoding):
        if prose.is_binary_table(part):
            sheet = open_sheets(part)[0]
            names = sheet.sample.columns
            columns = [names[place] for place in _require_roles(names, file)]
            for chunk in sheet.chunks(columns):
                yield from filter(any, chunk.select(columns).iter_rows())
        else:
            read = _from_json if re.search(r"\.jsonl?(\.\w+)?$", file.name, re.I) else _from_text
            yield from read(prose.as_text(part), file)


def _from_json(text: str, file: Path) -> Pairs:
    try:
        records = _records(prose.json_values(text))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. Mend it there.") from None
    objects = [record if isinstance(record, dict) else {} for record in records]
    keys = list({key: 0 for record in objects for key in record})
    if records:
        path, caption = (keys[place] for place in _require_roles(keys, file))
        yield from ((record.get(path), record.get(caption)) for record in objects)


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
        case [dict(tree)] if not _roles(list(tree)):
            arrays = [each for each in tree.values() if isinstance(each, list)]
            return arrays[0] if len(arrays) == 1 else values
    return values


def _from_text(text: str, file: Path) -> Pairs:
    def caption_in(header: Sequence[str]) -> int | None:
        return roles[1] if (roles := _roles(header)) else None

    if not (table := prose.with_header(text, str(file), VIDEO, caption_in)):
        return _without_header(text.lstrip().split("\n"), file)
    path, caption = _require_roles(table[0], file)
    return ((row[path], row[caption]) for row in table[1])


def _without_header(lines: list[str], file: Path) -> Pairs:
    """A path, and the rest of the line is its caption."""
    for separator in prose.SEPARATORS:
        if (table := prose.Delimited(lines, separator, str(file), VIDEO)).starts_with_file(0):
            pairs = [(path, caption) for path, caption in table.rows(0, ["path", "cap"], 1)]
            if all(re.search(r"\t|^[\d.]+[,;|]|[,;|][\d.]+$", caption) for _, caption in pairs):
                raise UserError(f"{file} has more than two columns. Add a header that names them.")
            return iter(pairs)
    raise _no_roles(re.split(f"[{prose.SEPARATORS}]", lines[0].strip()), file)


def _roles(names: Sequence[str]) -> tuple[int, int] | None:
    plain = list(map(prose.plain_name, names))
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
