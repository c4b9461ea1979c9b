"""Prepared data on disk, found by content and settings, and mapped into memory.

An entry is a folder of `.npy` files and a manifest with their checksums. It is built under a
lock and renamed into place, so parallel trials build it once and a kill leaves no half entry.
"""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainshed.market.panel import Contents

if TYPE_CHECKING:
    from filelock import BaseFileLock

log = logging.getLogger(__name__)
_MANIFEST = "manifest.json"
_UNCACHED = "Could not cache the prepared data (%s); going on without."
_PACKAGE = Path(__file__).parents[1]
# A change to this code may change what is prepared, so it is part of every key.
_CODE = (
    "market/*.py",
    "market/reading/*.py",
    "tables/*.py",
    "files/*.py",
    "workloads/forecasting/table*.py",
)
_KEPT_SECONDS = 30 * 86_400


def cached(folder: Path, key: Any, build: Callable[[], Contents], *, write: bool) -> Contents:
    """The entry for `key`, which is anything that JSON can hold; built if missing or damaged."""
    entry = folder / f"panel-{_digest([key, _code_version()])}"
    if found := _load(entry):
        with suppress(OSError):  # the cache may be read-only
            os.utime(entry)
        return found
    lock = _lock(entry) if write else None
    if lock is None:
        return build()
    try:
        return _load(entry) or _rebuilt(entry, build)
    finally:
        lock.release()


def _lock(entry: Path) -> "BaseFileLock | None":
    from filelock import FileLock  # slow to import, and a cached start needs no lock

    lock = FileLock(entry.with_suffix(".lock"))
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        log.warning(_UNCACHED, error)
        return None
    return lock


def _rebuilt(entry: Path, build: Callable[[], Contents]) -> Contents:
    if entry.exists():
        log.warning("The cached data in %s is damaged; preparing it again.", entry)
    contents = build()
    _evict(entry.parent)
    try:
        _store(entry, contents)
    except OSError as error:
        log.warning(_UNCACHED, error)
    return _load(entry) or contents


def _evict(folder: Path) -> None:
    """Remove the entries that no run has started from lately. Arrays stay mapped if in use."""
    for entry in folder.glob("panel-*/"):
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(entry)


def _store(entry: Path, contents: Contents) -> None:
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
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _load(entry: Path) -> Contents | None:
    try:
        manifest = json.loads((entry / _MANIFEST).read_text())
        body = manifest["body"]
        if manifest["digest"] != _digest(body):
            return None
        arrays = {name: _mapped(entry / f"{name}.npy") for name in body["arrays"]}
        intact = all(_checksum(arrays[name]) == value for name, value in body["arrays"].items())
    except Exception:  # a damaged header fails in whichever way numpy's parser does
        return None
    return Contents(arrays, body["facts"]) if intact else None


def _mapped(path: Path) -> NDArray[Any]:
    # A plain view: indexing the memmap subclass costs microseconds each time.
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def _checksum(array: NDArray[Any]) -> str:
    digest = xxhash.xxh3_64(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _code_version() -> str:
    files = sorted(file for pattern in _CODE for file in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
