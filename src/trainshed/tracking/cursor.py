"""How much of a run directory a store already has.

Without a cursor everything is sent again, and the store drops the repeats. Only a run that was
deleted in MLflow and then collected needs one to stay deleted.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Status
from trainshed.tracking.store import is_default_store, key_of, store_key


class Cursor(BaseModel):
    run_id: str | None = None
    since: int | None = None  # when its experiment was created, in the store's milliseconds
    deleted: bool = False  # by a person, in MLflow
    folder: str | None = None  # as a URI, for a store that several outputs folders may share
    offset: int = 0  # bytes of metrics.jsonl
    attempt: int | None = None  # the last one within those bytes
    steps: dict[str, int] = {}  # each metric's highest step in the store
    files: dict[str, str] = {}  # each artifact's digest
    complete: str | None = None  # the end of the attempt that the store has in full

    @classmethod
    def load(cls, run: RunDir) -> Self:
        return cls._read(_file(run))

    @classmethod
    def _read(cls, file: Path) -> Self:
        try:
            cursor = cls.model_validate_json(file.read_bytes())
            if cursor.run_id and cursor.since is None:  # its store existed when it was written
                cursor.since = int(file.stat().st_mtime * 1000)
        except (OSError, ValueError):
            return cls()
        return cursor

    def save(self, run: RunDir) -> None:
        with suppress(OSError):
            write_atomically(_file(run), self.model_dump_json())


def _file(run: RunDir) -> Path:
    return run.mirror_state / f"{store_key()}.json"


def folder_of(run: RunDir) -> str | None:
    """What `Cursor.folder` should be."""
    return None if is_default_store() else Path(os.path.realpath(run.path)).as_uri()


def carry_over(run: RunDir, former_store: Path) -> None:
    """For a store that has moved, or is a copy: go on from what it had in its former place."""
    former = run.mirror_state / f"{key_of(str(former_store))}.json"
    if former.exists() and not Cursor.load(run).run_id:
        # The store that stayed behind may since have been sent metrics that this one lacks.
        again: dict[str, object] = {"offset": 0, "attempt": None, "steps": {}, "folder": None}
        Cursor._read(former).model_copy(update=again).save(run)


def enrol(run: RunDir) -> None:
    """Note that this store is owed the run, before anything can go wrong with the store."""
    if not is_enrolled(run):
        Cursor(folder=folder_of(run)).save(run)


def is_enrolled(run: RunDir) -> bool:
    return _file(run).exists()


def ending(status: Status) -> str | None:
    return None if status.active else f"{status.attempt} {status.state}"


def is_behind(run: RunDir, status: Status) -> bool:
    """Whether the store is owed the rest of a run that no supervisor looks after."""
    if not is_enrolled(run) or run.is_live():
        return False
    return status.active or Cursor.load(run).complete != ending(status)
