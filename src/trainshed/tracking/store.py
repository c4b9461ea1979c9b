"""Which MLflow store is in use, and how much of a run it has. MLflow is not imported here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from pydantic import BaseModel

from trainshed.config.secret_patterns import URL_SECRET
from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import outputs_folder, short_digest
from trainshed.runs.status import Status

SQLITE = "sqlite:///"
ARTIFACTS = "mlartifacts"  # the folder beside a SQLite store
# A server that is down would otherwise block one call for eight minutes.
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def mlflow_environment() -> dict[str, str]:
    """For a process that imports MLflow. The user's own values win."""
    return {name: os.environ.get(name, value) for name, value in ENVIRONMENT.items()}


def store_uri() -> str:
    default = SQLITE + quote(str(outputs_folder() / "mlflow.db"))
    return os.environ.get("MLFLOW_TRACKING_URI") or default


def sqlite_file() -> Path | None:
    if not (uri := store_uri()).startswith(SQLITE):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).absolute()


def shown_store() -> str:
    return str(sqlite_file() or URL_SECRET.sub("***", store_uri()))


def path_of(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path))


@contextmanager
def store_lock() -> Iterator[None]:
    """Processes that create a store, an experiment or a parent run together would spoil it."""
    from filelock import FileLock  # slow, and most commands take no lock

    file = sqlite_file()
    folder = file.parent if file else outputs_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".mlflow.lock"):
        yield


class Cursor(BaseModel):
    """How much of a run directory the store already has.

    Without one everything is sent again, and the store drops the repeats. Only a run that was
    deleted in MLflow and then collected needs its cursor to stay deleted.
    """

    run_id: str | None = None
    parent_id: str | None = None  # of the run that stands for its sweep, or that it is a fold of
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
    def of_all_stores(cls, run: RunDir) -> dict[str, Self]:
        """By the digest of each store."""
        return {file.stem: cls._read(file) for file in run.mirror_state.glob("*.json")}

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


def _file(run: RunDir, store: str | None = None) -> Path:
    return run.mirror_state / f"{store_digest(store)}.json"


def store_digest(store: str | None = None) -> str:
    """It stands for the store without revealing a path or a password."""
    return short_digest((store or shown_store()).rstrip("/"))


def deletions_folder(digest: str | None = None) -> Path:
    """Of the deletions that a store has still to take."""
    return outputs_folder() / ".mlflow-deletions" / (digest or store_digest())


def folder_uri(run: RunDir) -> str | None:
    """What `Cursor.folder` should be."""
    is_default_store = sqlite_file() == outputs_folder() / "mlflow.db"
    return None if is_default_store else Path(os.path.realpath(run.path)).as_uri()


def carry_cursor_over(run: RunDir, former_store: Path) -> None:
    """For a store that has moved, or is a copy: go on from what it had in its former place."""
    former = _file(run, str(former_store))
    if former.exists() and not Cursor.load(run).run_id:
        # The store that stayed behind may since have been sent metrics that this one lacks.
        again: dict[str, object] = {"offset": 0, "attempt": None, "steps": {}, "folder": None}
        Cursor._read(former).model_copy(update=again).save(run)


def mark_unsent(run: RunDir) -> None:
    """Note that the run is meant for this store, before anything can go wrong with the store."""
    if not is_meant_for_store(run):
        Cursor(folder=folder_uri(run)).save(run)


def is_meant_for_store(run: RunDir) -> bool:
    return _file(run).exists()


def mark_changed(run: RunDir) -> None:
    """Note that no store has all of a run that has ended, so that the next sync sends it."""
    for digest, cursor in Cursor.of_all_stores(run).items():
        cursor.complete = None
        write_atomically(run.mirror_state / f"{digest}.json", cursor.model_dump_json())


def ending(status: Status) -> str | None:
    """What `Cursor.complete` is once the store has all of the run."""
    return None if status.active else f"{status.attempt} {status.state}"


def is_behind(run: RunDir, status: Status) -> bool:
    """Whether the store lacks part of a run that no supervisor looks after."""
    if not is_meant_for_store(run) or run.is_live():
        return False
    return status.active or Cursor.load(run).complete != ending(status)
