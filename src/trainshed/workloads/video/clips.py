"""The prepared data: each entry of the list with its file, or the reason to skip it."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xxhash

from trainshed.errors import RunError
from trainshed.files.downloads import ONLY_WHAT_IS_NAMED, Downloads
from trainshed.workloads.video.listing import ClipList, ListedClip, read_listing
from trainshed.workloads.video.pipeline import Pipeline, find_pipeline
from trainshed.workloads.video.settings import VideoSettings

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


class ClipSet:
    """Its properties are lazy, so that a dry run reads no clip and downloads nothing."""

    def __init__(self, settings: VideoSettings, cache: Path, *, write: bool) -> None:
        self.settings, self._cache, self._write = settings, cache, write
        self._downloads = Downloads(cache, write=write)

    @cached_property
    def listing(self) -> ClipList:
        path, list_path = self.settings.path, self.settings.list_path
        if path is None:
            from trainshed.workloads.video.sample import sample_listing  # needs the extra

            return sample_listing(self.settings, self._cache, write=self._write)
        local = partial(self._downloads.local, keep=bool, kinds="video")  # any suffix may be listed
        return read_listing(local(path), list_path and local(list_path), self.settings.encoding)

    @property
    def is_sample(self) -> bool:
        return self.settings.path is None

    @cached_property
    def clips(self) -> list[Clip]:
        return find_clips(self.listing)

    @cached_property
    def pipeline(self) -> Pipeline | None:
        if self.settings.model_path is None:
            return None
        return find_pipeline(self.settings, download=self._write)

    @cached_property
    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128(ascii(self.pipeline and self.pipeline.digests()).encode())
        if self.is_sample:  # its files differ with the versions of the libraries that draw it
            digest.update(self.listing.root.name.encode())
            return digest.hexdigest()
        for clip in self.clips:
            content = clip.skip.reason if clip.skip else _sampled_digest(clip.path)
            digest.update(ascii((clip.name, clip.caption, content)).encode())
        return digest.hexdigest()

    @property
    def summary(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"clips": len(self.listing.entries)}
        if self.is_sample:
            facts["source"] = "synthetic sample"
        else:
            facts["files_found"] = len({clip.path for clip in self.clips} - {""})
        return facts | ({"encoders": self.pipeline.name} if self.pipeline else {})

    @property
    def warnings(self) -> list[str]:
        root = os.path.normpath(self.listing.root.absolute())
        paths = (Path(clip.path).absolute() for clip in self.clips if not clip.skip)
        outside = sum(not path.is_relative_to(root) for path in paths)
        warning = f"{outside:,} of the clips lie outside {root}. {ONLY_WHAT_IS_NAMED}"
        return [*self.listing.warnings, warning] if outside else self.listing.warnings


def find_clips(listing: ClipList) -> list[Clip]:
    """One clip for each entry, in the list's order."""
    clips, ids, numbers = [], set[str](), dict[str, int]()
    for number, entry in enumerate(listing.entries, 1):
        name, path = _valid_utf8(entry.name), find_file(listing.root, entry.name)
        skip = _reason_to_skip(entry, path, listing, numbers.get(path))
        choices = (posixpath.splitext(name)[0], name, f"{name}#{number}")
        identifier = next((each for each in choices if each not in ids), choices[-1])
        if not skip:
            numbers[path] = number
            ids.add(identifier)
        clips.append(Clip(identifier, name, _valid_utf8(entry.caption), path, skip))
    return clips


def _reason_to_skip(
    entry: ListedClip, path: str, listing: ClipList, earlier: int | None
) -> Skip | None:
    if not path:
        return Skip("missing", "there is no such file" if entry.name else "the entry has no path")
    if earlier:
        return Skip("duplicate", f"the same file as entry {earlier:,}")
    if listing.file and not entry.caption:
        return Skip("no caption", "the list gives none")
    return None


def _valid_utf8(text: str) -> str:
    """Parquet holds UTF-8; a file's name or a JSON string may be anything."""
    return text.encode(errors="backslashreplace").decode()


def find_file(root: Path, name: str) -> str:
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


def _sampled_digest(path: str) -> str:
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
