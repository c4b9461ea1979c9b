"""A timer for loops that poll."""

import time


class Timer:
    def __init__(self, seconds: float, first: float | None = None) -> None:
        self._seconds = seconds
        self._due = time.monotonic() + (seconds if first is None else first)

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def rings(self) -> bool:
        if ringing := time.monotonic() >= self._due:
            self.restart()
        return ringing
