"""The content of status.json, and the lock that shows whether a run is live.

The kernel frees the lock however its holder ends, so it is right when the status is not.
"""

import fcntl
import os
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

FORMAT = 1
State = Literal["queued", "running", "finished", "failed", "stopped", "lost"]


def now() -> datetime:
    return datetime.now(UTC)


class Parent(BaseModel):
    """The sweep of a trial, or the run of a fold."""

    id: str
    name: str


class Status(BaseModel):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    name: str
    model: str | None
    state: State = "queued"
    attempt: int = 0
    step: int = 0
    total_steps: int | None = None
    epoch: int = 0
    checkpoint_step: int | None = None  # None until training has begun
    error: str | None = None
    exit_code: int | None = None
    created: datetime = Field(default_factory=now)
    heartbeat: datetime = Field(default_factory=now)
    host: str | None = None
    pid: int | None = None  # of the supervisor
    mlflow_run_id: str | None = None
    parent: Parent | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")


class Remote(BaseModel, frozen=True):
    """The content of .away: the host or Slurm job on which a run's supervisor works."""

    launcher: str
    host: str  # as the user knows it
    job: str  # the class that reaches it, a `launchers.remote.job.Job`
    address: dict[str, Any]  # what that class needs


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
