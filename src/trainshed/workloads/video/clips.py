"""Match the entries of a list with files, and say why one is left out."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import xxhash

from trainshed.errors import RunError
from trainshed.workloads.video.listing import Entry, Listing

SAMPLED_BYTES = 16 * 1024
Reason = Literal[
    "too short", "too long", "broken", "no video", "missing", "no caption", "duplicate"
]


class Skip(NamedTuple):
    reason: Reason
    detail: str


class Clip(NamedTuple):
    id: str
    name: str
    caption: str
    path: str
    skip: Skip | None = None


def find_clips(listing: Listing) -> list[Clip]:
    """One clip for each entry, in the list's order."""
    clips, ids, numbers = [], set[str](), dict[str, int]()
    for number, entry in enumerate(listing.entries, 1):
        name, path = _storable(entry.name), locate(listing.root, entry.name)
        skip = _objection(entry, path, listing, numbers.get(path))
        choices = (posixpath.splitext(name)[0], name, f"{name}#{number}")
        identifier = next((each for each in choices if each not in ids), choices[-1])
        if not skip:
            numbers[path] = number
            ids.add(identifier)
        clips.append(Clip(identifier, name, _storable(entry.caption), path, skip))
    return clips


def _objection(entry: Entry, path: str, listing: Listing, earlier: int | None) -> Skip | None:
    if not path:
        return Skip("missing", "there is no such file" if entry.name else "the entry has no path")
    if earlier:
        return Skip("duplicate", f"the same file as entry {earlier:,}")
    if listing.file and not entry.caption:
        return Skip("no caption", "the list gives none")
    return None


def _storable(text: str) -> str:
    """Parquet holds UTF-8; a file's name or a JSON string may be anything."""
    return text.encode(errors="backslashreplace").decode()


def locate(root: Path, name: str) -> str:
    """The file that a list means by a name; empty if there is none."""
    places = (os.path.normpath(root / each) for each in _spellings(name))
    return next(filter(os.path.isfile, places), "")


def _spellings(name: str) -> Iterator[str]:
    """The list may have been written on Windows or macOS, or with another machine's paths."""
    slashed = name.replace("\\", "/")
    forms = [name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    for form in dict.fromkeys(forms):
        yield from (form, f"videos/{form}")
        if re.match(r"([A-Za-z]:)?/", form):
            parts = form.split("/")
            endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
            yield from (each for ending in endings for each in (ending, f"videos/{ending}"))


def require_disk(clip: Clip) -> None:
    """If a disk drops out, its clips must not be written off as broken, one after another."""
    if os.path.isfile(clip.path):  # noqa: PTH113 - Path raises for a stale mount
        return
    folder = Path(clip.path).parent
    with suppress(OSError), os.scandir(folder) as entries:
        if next(entries, None):
            return
    raise RunError(f"{folder} is gone or empty. Bring its clips back, and resume the run.")


def glance(path: str) -> str:
    """A digest of a clip's size, start, middle and end. Reading terabytes would take hours."""
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest = xxhash.xxh3_128(str(size).encode())
            for offset in (0, size // 2, max(0, size - SAMPLED_BYTES)):
                digest.update(os.pread(file.fileno(), SAMPLED_BYTES, offset))
    except OSError:
        return "unreadable"
    return digest.hexdigest()
