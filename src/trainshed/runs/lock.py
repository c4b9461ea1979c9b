"""A run is live while a process holds its lock. The kernel frees it however that process ends."""

import fcntl
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass
class Lock:
    """A file descriptor, so that a detached supervisor can inherit the lock without a gap."""

    descriptor: int

    @classmethod
    def acquire(cls, path: Path, wait: float = 0) -> Self | None:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        deadline = time.monotonic() + wait
        while not _try(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.05)
        return cls(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)


def is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    with Lock(descriptor):
        return not _try(descriptor, fcntl.LOCK_SH)


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
