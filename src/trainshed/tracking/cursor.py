"""How much of a run directory a store already has.

A cursor is only a shortcut. Without it everything is sent again, and the store drops the repeats.
"""

from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from trainshed.runs.directory import RunDir
from trainshed.runs.files import write_atomically
from trainshed.runs.status import Status
from trainshed.tracking.store import store_key


class Cursor(BaseModel):
    run_id: str | None = None
    offset: int = 0  # bytes of metrics.jsonl
    steps: dict[str, int] = {}  # each metric's highest step; a replayed step is not sent again
    files: dict[str, str] = {}  # each artifact's digest
    complete: str | None = None  # the end of the attempt that the store has in full

    @classmethod
    def load(cls, run: RunDir) -> Self:
        try:
            return cls.model_validate_json(_file(run).read_bytes())
        except (OSError, ValueError):
            return cls()

    def save(self, run: RunDir) -> None:
        with suppress(OSError):
            write_atomically(_file(run), self.model_dump_json())


def _file(run: RunDir) -> Path:
    return run.mirror_state / f"{store_key()}.json"


def enrol(run: RunDir) -> None:
    """Note that this store is owed the run, before anything can go wrong with the store."""
    if not is_enrolled(run):
        Cursor().save(run)


def is_enrolled(run: RunDir) -> bool:
    return _file(run).exists()


def ending(status: Status) -> str | None:
    return None if status.active else f"{status.attempt} {status.state}"


def is_behind(run: RunDir, status: Status) -> bool:
    """Whether the store is owed the rest of a run that no supervisor looks after."""
    if not is_enrolled(run) or run.is_live():
        return False
    return status.active or Cursor.load(run).complete != ending(status)
