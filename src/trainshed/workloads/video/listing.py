"""Which clips there are, and their captions: from a list, or else from the files themselves."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.config.errors import UserError
from trainshed.config.paths import root_of
from trainshed.tables.encoding import detect_encoding
from trainshed.tables.files import find_files, redact
from trainshed.tables.formats import open_sheets
from trainshed.tables.limits import MB, check_size
from trainshed.tables.parts import HEAD_BYTES, open_parts
from trainshed.tables.sheet import Sheet

LIST_NAME = "videos2caption.json"
JSON_BYTES = 1024 * MB
VIDEO = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|mxf)$", re.I)
_OTHER_LIST = re.compile(r"[^.~].*\.(csv|tsv|jsonl|parquet|xlsx)$", re.I)
# In order of preference, and without their spaces and marks.
_PATH_KEYS = ("path", "videopath", "filepath", "filename", "file", "video", "clip", "clippath")
_CAPTION_KEYS = ("cap", "caption", "captions", "text", "prompt", "description")


class Entry(NamedTuple):
    name: str  # the path as it is listed
    caption: str


class Listing(NamedTuple):
    root: Path  # what relative names start from
    file: Path | None  # None: there is no list, and a clip needs no caption
    entries: list[Entry]
    warnings: list[str]


def read_listing(path: str, list_path: str | None) -> Listing:
    for key, text in (("path", path), ("list_path", list_path or "")):
        if "://" in text:
            raise UserError(f"data.{key}={redact(text)}: clips are read from disk. Copy it here.")
    given = Path(path)
    if given.is_file() and not VIDEO.search(path) and not list_path:
        return _listed(given.parent, given)
    if list_path and not given.is_dir():
        raise UserError(f"With data.list_path, data.path={path} must be the folder of the clips.")
    if given.is_dir():
        file = Path(list_path) if list_path else _list_in(given)
        return _listed(given, file) if file else _unlisted(path, given, _files_under(given))
    if given.is_file():
        return _unlisted(path, given.parent, [given])
    matches = map(Path, glob.glob(path, recursive=True))  # noqa: PTH207 - the pattern is absolute
    return _unlisted(path, root_of(path), matches)


def _list_in(folder: Path) -> Path | None:
    if (folder / LIST_NAME).is_file():
        return folder / LIST_NAME
    names = sorted(filter(_OTHER_LIST.match, next(os.walk(folder), ("", [], []))[2]))
    if len(names) > 1:
        raise UserError(
            f"{folder} holds no {LIST_NAME} and several tables ({', '.join(names[:5])}). "
            "Name the list of clips with data.list_path."
        )
    return folder / names[0] if names else None


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _unlisted(path: str, root: Path, files: Iterable[Path]) -> Listing:
    entries = sorted(
        Entry(file.relative_to(root).as_posix(), _caption_beside(file))
        for file in files
        if VIDEO.search(file.name)
    )
    if not entries:
        raise UserError(f"data.path={path} holds no video file, no {LIST_NAME} and no CSV list.")
    bare = sum(not entry.caption for entry in entries)
    warning = (
        f"{bare:,} of {len(entries):,} clips get an empty caption: there is no {LIST_NAME}, and "
        "no .txt file of the same name. data.list_path names a list that lies elsewhere."
    )
    return Listing(root, None, entries, [warning] if bare else [])


def _caption_beside(clip: Path) -> str:
    with suppress(OSError), clip.with_suffix(".txt").open("rb") as file:
        return _decoded(file.read(MB)).strip()
    return ""


def _listed(root: Path, file: Path) -> Listing:
    if not file.is_file():
        raise UserError(f"data.list_path={file} is not a file. Name the list of clips.")
    warnings: list[str] = []
    is_json = file.suffix.lower() in (".json", ".jsonl")
    entries, several = [], 0
    for name, given in _from_json(file) if is_json else _from_table(file, warnings):
        captions = list(filter(None, map(_text, given if isinstance(given, list) else [given])))
        several += len(captions) > 1
        entries.append(Entry(_text(name), captions[0] if captions else ""))
    if not entries:
        raise UserError(f"{file} lists no clips. Give each clip's path and caption.")
    if several:
        warnings.append(f"Clips with several captions ({several:,}) keep the first.")
    return Listing(root, file, entries, warnings)


def _text(value: Any) -> str:
    return str(value).strip() if type(value) in (str, int) else ""


def _decoded(content: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in content[:4]:
            return content.decode("utf-8-sig")
    encoding = detect_encoding(content[:HEAD_BYTES])
    return content.decode("cp1252" if encoding in (None, "utf-8") else str(encoding), "replace")


def _from_json(file: Path) -> Iterator[tuple[Any, Any]]:
    records = _records(file)
    keys = dict.fromkeys(key for record in records if isinstance(record, dict) for key in record)
    if records:
        path, caption = _roles(list(keys), file)
    for record in records:
        yield (record.get(path), record.get(caption)) if isinstance(record, dict) else ("", "")


def _records(file: Path) -> list[Any]:
    """A JSON array, one under a single key, or one object a line."""
    check_size(file.stat().st_size, str(file), JSON_BYTES)
    values, end, space = [], 0, re.compile(r"\s*")
    try:
        text, decoder = _decoded(file.read_bytes()), json.JSONDecoder(strict=False)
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


def _from_table(file: Path, warnings: list[str]) -> Iterator[tuple[Any, Any]]:
    """As raw cells: a caption such as 007, NA or May 2020 stays as it is."""
    for part in open_parts(find_files(str(file))[0]):
        sheet = open_sheets(part)[0]
        columns = sheet.sample.columns
        if _lacks_header(sheet):
            yield from (tuple(row[:2]) for row in sheet.header)  # type: ignore[misc]
        else:
            columns = list(_roles(columns, file))
        for chunk in sheet.chunks(columns):
            yield from (row for row in chunk.select(columns).iter_rows() if any(map(_text, row)))
        warnings += sheet.warnings


def _lacks_header(sheet: Sheet) -> bool:
    """Two columns of text, whose first row the reader took for their names."""
    first = sheet.header[0] if sheet.header else sheet.sample.row(0)
    return len(first) == 2 and bool(VIDEO.search(first[0] or ""))


def _roles(names: list[str], file: Path) -> tuple[str, str]:
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in reversed(names)}
    path, caption = (
        next((plain[key] for key in keys if key in plain), None)
        for keys in (_PATH_KEYS, _CAPTION_KEYS)
    )
    if path is None or caption is None:
        raise UserError(
            f"{file} needs a `path` and a `cap` (or `caption`) for each clip, but it has "
            f"{', '.join(repr(name[:40]) for name in names[:8]) or 'no named fields'}. "
            "Rename them, or name another list with data.list_path."
        )
    return path, caption
