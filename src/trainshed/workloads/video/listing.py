"""Which clips there are, and their captions: from a list, or else from the files themselves."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.config.paths import root_of
from trainshed.errors import UserError
from trainshed.tables.folders import ONLY_WHAT_IS_NAMED, files_under
from trainshed.tables.limits import MB, check_size
from trainshed.tables.parts import Part
from trainshed.tables.prose import as_text, texts_in
from trainshed.workloads.video.list_files import VIDEO, read_pairs

LIST_NAME = "videos2caption.json"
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
    if given.is_dir():
        file = Path(list_path) if list_path else _find_list(given)
        if file:
            return _from_list(given, file, encoding)
        return _from_files(path, given, files_under(given), encoding)
    if given.is_file():
        return _from_files(path, given.parent, [given], encoding)
    matches = map(Path, glob.glob(path, recursive=True))  # noqa: PTH207 - the pattern is absolute
    files = {file for each in matches for file in (files_under(each) if each.is_dir() else [each])}
    return _from_files(path, root_of(path), files, encoding)


def _find_list(folder: Path) -> Path | None:
    if (folder / LIST_NAME).is_file():
        return folder / LIST_NAME
    names = sorted(filter(_OTHER_LIST.match, next(os.walk(folder), ("", [], []))[2]))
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
    return as_text(Part.at(file, file.name, str(file), encoding)).strip()


def _from_list(root: Path, file: Path, encoding: str | None) -> ClipList:
    if not file.is_file():
        raise UserError(f"data.list_path={file} is not a file. Name the list of clips.")
    entries, several = [], 0
    for name, given in read_pairs(file, encoding):
        captions = texts_in(given)
        several += len(captions) > 1
        entries.append(ListedClip(_text(name), captions[0] if captions else ""))
    if not entries:
        raise UserError(f"{file} lists no clips. Give each clip's path and caption.")
    warning = f"Clips with several captions ({several:,}) keep the first."
    return ClipList(root, file, entries, [warning] if several else [])


def _text(value: Any) -> str:
    return str(value).strip() if type(value) in (str, int) else ""
