"""Folders of images or clips. Their readers need files on disk, so a URL is copied here."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import xxhash

from trainshed.files.atomic import put_in_place
from trainshed.files.cache import hold, locked_entry
from trainshed.files.find import File, digest_of, find_files, is_url, redact

logger = logging.getLogger(__name__)

ONLY_WHAT_IS_NAMED = (
    "A URL, a container or another machine gives a run only the files that the config names."
)
_AT_ONCE = 16
_OUR_FOLDERS = "[0-9a-f]" * 32


class Downloads:
    """With `write=False`, what the cache lacks is kept only as long as this object."""

    def __init__(self, cache: Path, *, write: bool) -> None:
        self._cache, self._write = cache / "downloads", write

    def local(self, path: str, keep: Callable[[str], bool], kinds: str) -> str:
        """The file or folder that stands for `path` on this machine."""
        if path.startswith("file://") or not is_url(path):
            return path.removeprefix("file://")
        files = find_files(path, keep, kinds)
        key = xxhash.xxh3_128_hexdigest(ascii((redact(path), digest_of(files))).encode())
        folder = self._cache / key
        if folder.exists():
            hold(folder)
        if not all((folder / file.name).is_file() for file in files):
            folder = folder if self._write else self._scratch / key
            _fetch(files, folder, redact(path))
        is_one_file = [file.label for file in files] == [redact(path)]
        return str(folder / files[0].name if is_one_file else folder)

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="trainshed-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


def _fetch(files: list[File], folder: Path, label: str) -> None:
    """Ranks take turns, and a download that was stopped continues."""

    def fetch(file: File) -> None:
        (target := folder / file.name).parent.mkdir(parents=True, exist_ok=True)
        with file.local() as copy:
            put_in_place(shutil.copyfile(copy, target.with_name(f".{target.name}")), target)

    with locked_entry(folder, evict=_OUR_FOLDERS), ThreadPoolExecutor(_AT_ONCE) as pool:
        if missing := [file for file in files if not (folder / file.name).is_file()]:
            logger.info("Downloading %s (%.1f MB).", label, sum(f.size for f in missing) / 1e6)
        list(pool.map(fetch, missing))
