"""Which clips there are, and their captions: from a list, or else from the files themselves."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.errors import UserError
from trainshed.files.downloads import ONLY_WHAT_IS_NAMED
from trainshed.files.find import find_files
from trainshed.files.limits import MB, check_size
from trainshed.files.parts import Part, open_parts
from trainshed.files.walk import files_of, root_of, walk
from trainshed.tables.caption_lists import (
    MAX_LIST_BYTES,
    ListReader,
    ListRow,
    texts_in,
)
from trainshed.tables.delimited import NamedHeader, caption_rows, starts_with_file
from trainshed.tables.formats import is_binary_table
from trainshed.tables.json_tables import json_values

LIST_NAME = "videos2caption.json"
VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|mxf)$", re.I)
_SEPARATORS = "\t,;|"  # the tab first, since a caption may hold any of the others
_OTHER_LIST = re.compile(r"[^.~].*\.(csv|tsv|jsonl|parquet|xlsx)$", re.I)


class ListedClip(NamedTuple):
    name: str  # the path as it is listed
    caption: str


class ClipList(NamedTuple):
    root: Path  # what relative names start from
    file: Path | None  # None: there is no list, and a clip needs no caption
    entries: list[ListedClip]
    warnings: list[str]


def is_list(path: str) -> bool:
    return Path(path).is_file() and not VIDEO.search(path)


def read_listing(path: str, list_path: str | None, encoding: str | None = None) -> ClipList:
    given = Path(path)
    if is_list(path) and not list_path:
        return _from_list(given.parent, given, encoding)
    if list_path and not given.is_dir():
        raise UserError(f"With data.list_path, data.path={path} must be the folder of the clips.")
    if given.is_dir() and (file := Path(list_path) if list_path else _find_list(given)):
        return _from_list(given, file, encoding)
    root = given.parent if given.is_file() else root_of(path)
    return _from_files(path, root, files_of(path), encoding)


def _find_list(folder: Path) -> Path | None:
    if (folder / LIST_NAME).is_file():
        return folder / LIST_NAME
    files = walk(folder, skip=lambda name: name.endswith("/"))
    names = [file.name for file in files if _OTHER_LIST.match(file.name)]
    if len(names) > 1:
        raise UserError(
            f"{folder} holds no {LIST_NAME} and several tables ({', '.join(names[:5])}). "
            "Name the list of clips with data.list_path."
        )
    return folder / names[0] if names else None


def _from_files(path: str, root: Path, files: Iterable[Path], encoding: str | None) -> ClipList:
    entries = sorted(
        ListedClip(file.relative_to(root).as_posix(), _caption_beside(file, encoding))
        for file in files
        if VIDEO.search(file.name)
    )
    if not entries:
        raise UserError(f"data.path={path} holds no video file, no {LIST_NAME} and no CSV list.")
    bare = sum(not entry.caption for entry in entries)
    warning = (
        f"{bare:,} of {len(entries):,} clips get an empty caption: there is no {LIST_NAME}, and "
        "no .txt file of the same name. data.list_path names a list that lies elsewhere. "
        f"{ONLY_WHAT_IS_NAMED}"
    )
    return ClipList(root, None, entries, [warning] if bare else [])


def _caption_beside(clip: Path, encoding: str | None) -> str:
    if not (file := clip.with_suffix(".txt")).is_file():
        return ""
    check_size(file.stat().st_size, str(file), MB)
    return Part.at(file, file.name, str(file), encoding).text().strip()


def _from_list(root: Path, file: Path, encoding: str | None) -> ClipList:
    if not file.is_file():
        raise UserError(f"data.list_path={file} is not a file. Name the list of clips.")
    check_size(file.stat().st_size, str(file), MAX_LIST_BYTES)
    entries, several = [], 0
    for part in open_parts(find_files(str(file))[0], encoding):
        for row in _read_rows(part, file):
            name = str(row.name).strip() if type(row.name) in (str, int) else ""
            entries.append(ListedClip(name, row.captions[0] if row.captions else ""))
            if len(row.captions) > 1:
                several += 1
    if not entries:
        raise UserError(f"{file} lists no clips. Give each clip's path and caption.")
    warning = f"Clips with several captions ({several:,}) keep the first."
    return ClipList(root, file, entries, [warning] if several else [])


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


def _read_rows(part: Part, file: Path) -> Iterable[ListRow]:
    if is_binary_table(part):
        return _READER.read_sheets(part)[0]
    text, label = part.text(), str(file)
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
    for separator in _SEPARATORS:
        if starts_with_file(lines[0], separator, VIDEO):
            header = NamedHeader(["path", "cap"], separator, True, 0, (f"{x}\n" for x in lines))
            pairs = list(caption_rows(header, label, VIDEO, 1))
            if all(re.search(r"\t|^[\d.]+[,;|]|[,;|][\d.]+$", caption) for _, caption in pairs):
                raise UserError(f"{label} has more than two columns. Add a header that names them.")
            return [ListRow(path, texts_in(caption)) for path, caption in pairs]
    raise _no_columns(re.split(f"[{_SEPARATORS}]", lines[0].strip()), label)
