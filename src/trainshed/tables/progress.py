"""A line now and then, so that a long read does not look like a hang."""

import logging
import time

log = logging.getLogger(__name__)

EVERY_SECONDS = 5.0


class Progress:
    def __init__(self, files: int) -> None:
        self._files = files
        self._rows = 0
        self._last = time.monotonic()
        self.file = 0

    def add(self, rows: int) -> None:
        self._rows += rows
        if time.monotonic() - self._last >= EVERY_SECONDS:
            self._last = time.monotonic()
            where = f", file {self.file + 1:,} of {self._files:,}" if self._files > 1 else ""
            log.info("Reading: %s rows so far%s", f"{self._rows:,}", where)
