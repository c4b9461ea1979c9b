"""The one cache. An entry is a folder, which processes take turns to fill.

Making an entry evicts those of its kind that nothing has started from for 30 days and that no
running process holds. So only what can be made again may be given a kind to evict.
"""

import fcntl
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainshed.errors import UserError

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_READERS = ("files/*.py", "tables/*.py")
_KEPT_SECONDS = 30 * 86_400
_MANIFEST = "manifest.json"
_UNCACHED = "Could not cache the prepared data (%s); going on without."
_held: dict[Path, int] = {}  # the descriptor of each entry that this process holds


@contextmanager
def locked_entry(entry: Path, *, evict: str | None) -> Iterator[None]:
    """Make the folder, hold it, and keep other processes out of it for the duration.

    `evict` is a glob for the entries of its kind beside it, or None if they must all be kept.
    """
    with ExitStack() as stack:
        try:
            _lock(entry, stack)
        except PermissionError:
            raise UserError(
                f"Nothing can be cached in {entry.parent}. Set TRAINSHED_OUTPUTS to a folder that "
                "you may write to."
            ) from None
        if evict:
            hold(entry)
            if not entry.exists():
                _evict(entry.parent, evict)
        entry.mkdir(exist_ok=True)
        yield


def hold(entry: Path) -> None:
    """Keep an entry from eviction while this process lives, and for 30 days from now."""
    with suppress(OSError):  # the cache may be read-only, and then nothing is evicted
        if entry not in _held:
            _held[entry] = os.open(f"{entry}.held", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(_held[entry], fcntl.LOCK_SH)
    with suppress(OSError):
        os.utime(entry)


def _lock(entry: Path, until: ExitStack) -> None:
    from filelock import FileLock, Timeout  # slow to import, and a cached start needs no lock

    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{entry}.lock")
    try:
        until.enter_context(lock.acquire(timeout=1))
    except Timeout:
        logger.info("Waiting for another process, which is using %s.", entry)
        until.enter_context(lock)


def _evict(folder: Path, pattern: str) -> None:
    for entry in folder.glob(f"{pattern}/"):
        with suppress(OSError):  # as when a process holds it
            if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
                with Path(f"{entry}.held").open("a") as mark:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(entry)


class Contents(NamedTuple):
    """Prepared data, as it is cached."""

    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]  # anything that JSON can hold


def cached(
    folder: Path, key: Any, build: Callable[[], Contents], *, write: bool, code: Sequence[str] = ()
) -> Contents:
    """The arrays for `key`, mapped into memory; built if they are missing or damaged.

    `key` is anything that JSON can hold. `code` has globs, within the package, for the source
    that `build` runs besides files/ and tables/: a change to it may change what is prepared.
    Mapped arrays outlive their files, so these entries need not be held.
    """
    entry = folder / f"panel-{_digest([key, code_version(*_READERS, *code)])}"
    if found := _load(entry):
        with suppress(OSError):  # the cache may be read-only
            os.utime(entry)
        return found
    if not write:
        return build()
    with ExitStack() as stack:
        try:
            _lock(entry, stack)
        except OSError as error:
            logger.warning(_UNCACHED, error)
            return build()
        if found := _load(entry):  # another process was quicker
            return found
        if entry.exists():
            logger.warning("The cached data in %s is damaged; preparing it again.", entry)
        contents = build()
        _evict(folder, "panel-*")
        _store(entry, contents)
        if not entry.exists():
            return contents
        del contents  # or else each array would be in memory twice
        return _load(entry) or build()


def code_version(*patterns: str) -> str:
    digest = hashlib.sha256()
    for pattern in patterns:
        files = sorted(_PACKAGE.glob(pattern))
        if not files:
            raise LookupError(f"No source file matches {pattern}, so the cache could go stale.")
        digest.update(b"".join(file.read_bytes() for file in files))
    return digest.hexdigest()


def _store(entry: Path, contents: Contents) -> None:
    """Renamed into place, so that a kill leaves no half entry."""
    partial = entry.with_suffix(".partial")
    for leftover in (partial, entry):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        partial.mkdir()
        for name, array in contents.arrays.items():
            np.save(partial / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)
        checksums = {name: _checksum(array) for name, array in contents.arrays.items()}
        body = {"arrays": checksums, "facts": contents.facts}
        (partial / _MANIFEST).write_text(json.dumps({"digest": _digest(body), "body": body}))
        partial.rename(entry)  # not synced: the checksums catch what a power cut leaves
    except OSError as error:
        logger.warning(_UNCACHED, error)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _load(entry: Path) -> Contents | None:
    try:
        manifest = json.loads((entry / _MANIFEST).read_text())
        body = manifest["body"]
        if manifest["digest"] != _digest(body):
            return None
        # Plain views: indexing the memmap subclass costs microseconds each time.
        arrays = {
            name: np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r", allow_pickle=False))
            for name in body["arrays"]
        }
        intact = all(_checksum(arrays[name]) == value for name, value in body["arrays"].items())
    except Exception:  # a damaged header fails in whichever way numpy's parser does
        return None
    return Contents(arrays, body["facts"]) if intact else None


def _checksum(array: NDArray[Any]) -> str:
    digest = xxhash.xxh3_64(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
