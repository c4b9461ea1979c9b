"""Features on disk, found by the digest of their image and mapped into memory.

A store is one file of equal records, which only grows. Each record has its own checksum, so a kill
or a power cut loses only the records that it tore, and those are computed again.
"""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from trainshed.errors import UserError
from trainshed.files.atomic import write_json
from trainshed.workloads.captioning.images import LOOK_SIDE

logger = logging.getLogger(__name__)

FORMAT = 1
_CHECKSUM_BYTES = 8


def digest_of(content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(content)


def _record(shape: Sequence[int]) -> np.dtype[Any]:
    look = (LOOK_SIDE, LOOK_SIDE, 3)
    return np.dtype(
        [("checksum", "<u8"), ("digest", "V16"), ("look", "u1", look), ("features", "<f2", shape)]
    )


def _checksum(records: NDArray[Any], row: int) -> int:
    return xxhash.xxh3_64_intdigest(records[row : row + 1].view(np.uint8)[_CHECKSUM_BYTES:].data)


class Store:
    """Open it with `Store.locked`. What it has mapped stays valid afterwards."""

    def __init__(self, folder: Path) -> None:
        self._file, self._manifest = folder / "records.bin", folder / "store.json"
        self._shape = self._stored_shape()
        self.rows: dict[bytes, int] = {}
        if self._shape and self._file.exists():
            size = self._file.stat().st_size
            os.truncate(self._file, size - size % _record(self._shape).itemsize)
            records = self.records()
            intact = (
                r for r in range(len(records)) if records["checksum"][r] == _checksum(records, r)
            )
            self.rows = {records["digest"][row].tobytes(): row for row in intact}

    @classmethod
    @contextmanager
    def locked(cls, cache: Path, key: str) -> Iterator["Store"]:
        """Ranks and parallel trials take turns, so the first computes and the others find."""
        folder = cache / "captions" / f"{key}-format{FORMAT}"
        lock = FileLock(folder / "lock")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another process, which is using %s.", folder)
            lock.acquire()
        except PermissionError:
            raise UserError(
                f"Features cannot be cached in {folder}. Set TRAINSHED_OUTPUTS to a folder that "
                "you may write to."
            ) from None
        try:
            yield cls(folder)
        finally:
            lock.release()

    def _stored_shape(self) -> tuple[int, int] | None:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            return int(manifest["regions"]), int(manifest["width"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def add(self, digests: Sequence[bytes], looks: NDArray[Any], features: NDArray[Any]) -> None:
        if self._shape is None:
            regions, width = self._shape = features.shape[1:]
            self._file.unlink(missing_ok=True)
            write_json(self._manifest, {"format": FORMAT, "regions": regions, "width": width})
        records = np.zeros(len(digests), _record(self._shape))
        records["digest"], records["look"], records["features"] = digests, looks, features
        records["checksum"] = [_checksum(records, row) for row in range(len(records))]
        with self._file.open("ab") as file:
            first = file.tell() // records.itemsize
            file.write(records.tobytes())
        self.rows |= {digest: row for row, digest in enumerate(digests, first)}

    def records(self) -> NDArray[Any]:
        """With the fields `look` and `features`."""
        assert self._shape
        if not self._file.stat().st_size:
            return np.zeros(0, _record(self._shape))
        # A plain view: indexing the memmap subclass costs microseconds each time.
        return np.asarray(np.memmap(self._file, _record(self._shape), "r"))
