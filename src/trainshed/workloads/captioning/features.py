"""Images' features, cached on disk by the digest of the image.

A store is one file of equal records, which only grows and is mapped into memory. Each record has
its own checksum, so a kill or a power cut loses only the records that it tore, and those are
computed again.
"""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainshed.files.atomic import write_json
from trainshed.workloads.captioning.images import (
    THUMBNAIL_SIDE,
    UnusableImage,
)

logger = logging.getLogger(__name__)

FORMAT = 1
EVERY_SECONDS = 10.0
_CHECKSUM_BYTES = 8
Features = NDArray[np.float16]


class Extracted(NamedTuple):
    features: Features  # [regions, width]
    thumbnail: NDArray[np.uint8] | None = None  # ready-made features come without an image


def with_progress(indices: range, activity: str) -> Iterator[int]:
    """Logs a line now and then, so that long work does not look like a hang."""
    began = last = time.monotonic()
    for done in indices:
        if (now := time.monotonic()) - last >= EVERY_SECONDS and done:
            left, last = (now - began) * (indices.stop - done) / done, now
            eta = f"{left / 60:,.0f} min" if left > 90 else f"{left:.0f} s"
            logger.info(
                "%s: %s images, about %s left", activity, f"{done:,} of {indices.stop:,}", eta
            )
        yield done


class FeatureStore:
    """Open it under the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._file, self._manifest = folder / "records.bin", folder / "store.json"
        self.rows: dict[bytes, int] = {}  # of each intact record, by its image's digest
        try:
            stored = json.loads(self._manifest.read_bytes())
            self._record = _record_type(int(stored["regions"]), int(stored["width"]))
            size = self._file.stat().st_size
        except (OSError, ValueError, LookupError, TypeError):
            self._file.unlink(missing_ok=True)
            return
        os.truncate(self._file, size - size % self._record.itemsize)
        for row, record in enumerate(self.records() if size >= self._record.itemsize else ()):
            if record["checksum"] == _checksum(record):
                self.rows[record["digest"].tobytes()] = row

    def add(self, images: Iterable[tuple[bytes, Extracted | UnusableImage]]) -> dict[bytes, str]:
        """Append each as it comes, under its digest. Returns the reason for each unusable one."""
        unusable = {}
        with self._file.open("ab") as file:
            for digest, image in images:
                if isinstance(image, UnusableImage):
                    unusable[digest] = str(image)
                    continue
                if not file.tell():
                    self._start(*image.features.shape)
                record = np.zeros((), self._record)
                record["digest"], record["features"] = digest, image.features
                if image.thumbnail is not None:
                    record["thumbnail"] = image.thumbnail
                record["checksum"] = _checksum(record)
                self.rows[digest] = file.tell() // record.itemsize
                file.write(record.tobytes())
        return unusable

    def _start(self, regions: int, width: int) -> None:
        self._record = _record_type(regions, width)
        write_json(self._manifest, {"format": FORMAT, "regions": regions, "width": width})

    def records(self) -> NDArray[Any]:
        """With the fields `thumbnail` and `features`. They stay valid after the lock is gone."""
        # A plain view: indexing the memmap subclass costs microseconds each time.
        return np.asarray(np.memmap(self._file, self._record, "r"))


def _record_type(regions: int, width: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("checksum", "<u8"),
            ("digest", "V16"),
            ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)),
            ("features", "<f2", (regions, width)),
        ]
    )


def _checksum(record: Any) -> int:
    return xxhash.xxh3_64_intdigest(record.tobytes()[_CHECKSUM_BYTES:])
