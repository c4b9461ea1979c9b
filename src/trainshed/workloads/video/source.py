"""`data=video`. Preparing only reads the list; the clips are the work of conversion.py."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from trainshed.config import extras
from trainshed.errors import UserError
from trainshed.tables.files import find_files
from trainshed.tables.folders import ONLY_WHAT_IS_NAMED, Downloads, is_url
from trainshed.workloads.video.clips import Clip, find_clips, glance, locate
from trainshed.workloads.video.listing import Listing, is_list, read_listing
from trainshed.workloads.video.pipeline import Pipeline, find_pipeline, is_hub_id
from trainshed.workloads.video.settings import VideoSettings

if TYPE_CHECKING:
    from trainshed.engine.conversion import Conversion


@dataclass(frozen=True)
class Collection:
    """What touches every file, a URL or the model hub waits until it is asked for."""

    settings: VideoSettings
    read: Callable[[], Listing]
    may_download: bool

    @cached_property
    def listing(self) -> Listing:
        return self.read()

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
        return find_pipeline(self.settings, download=self.may_download)

    @cached_property
    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128(ascii(self.pipeline and self.pipeline.digests()).encode())
        if self.is_sample:  # its files differ with the versions of the libraries that draw it
            digest.update(self.listing.root.name.encode())
        for clip in () if self.is_sample else self.clips:
            content = clip.skip.reason if clip.skip else glance(clip.path)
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
        return self.listing.warnings + [warning] * bool(outside)


class VideoSource:
    Config = VideoSettings

    def __init__(self, config: VideoSettings) -> None:
        self.config = config

    def prepare(self, cache: Path, *, write: bool = True) -> Collection:
        settings = self.config
        _require_packages("av", "PIL", *["diffusers", "transformers"] * bool(settings.model_path))
        if settings.model_path and not is_hub_id(settings.model_path):
            find_pipeline(settings, download=False)
        if settings.path is None:
            from trainshed.workloads.video.sample import sample_listing

            sample = sample_listing(settings, cache, write=write)
            return Collection(settings, lambda: sample, write)
        read = partial(
            _read,
            settings.path,
            settings.list_path,
            settings.encoding,
            Downloads(cache, write=write),
        )
        collection = Collection(settings, read, write)
        if is_url(settings.path) and not write:
            find_files(settings.path, bool, "video")
        else:
            _require_a_file(collection.listing)
        return collection

    def require_all_named(self) -> None:
        if (path := self.config.path) and is_list(path):
            raise UserError(
                f"data.path={path} is a list, and would travel without its clips. Name their "
                "folder with data.path, and the list with data.list_path."
            )

    def conversion(self, prepared: Collection) -> "Conversion":
        from trainshed.workloads.video.conversion import Sharding

        return Sharding(prepared)


def _read(path: str, list_path: str | None, encoding: str | None, downloads: Downloads) -> Listing:
    local = partial(downloads.local, keep=bool, kinds="video")  # a list may name any suffix
    return read_listing(local(path), list_path and local(list_path), encoding)


def _require_packages(*names: str) -> None:
    extras.require("vision", names, user="data=video")


def _require_a_file(listing: Listing) -> None:
    if not any(locate(listing.root, entry.name) for entry in listing.entries):
        raise UserError(
            f"None of the listed clips, such as {listing.entries[0].name[:200]!r}, is in "
            f"{listing.root} or its videos/ folder. Name the folder of the clips with data.path, "
            f"and the list with data.list_path. {ONLY_WHAT_IS_NAMED}"
        )
