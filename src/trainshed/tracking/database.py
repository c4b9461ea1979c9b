"""The jobs that are done in the tables of a SQLite store. No other module knows them.

MLflow has no call that deletes a metric, or that changes where an experiment, a run or a model
keeps its artifacts. It holds those places as absolute, so a store that has moved must be mended.
Every command looks for such a move, and cannot wait seconds for MLflow's import to do so.
"""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from trainshed.runs.outputs import known_runs, note_former_place
from trainshed.runs.paths import outputs_folder
from trainshed.tracking.store import (
    ARTIFACTS,
    Cursor,
    carry_cursor_over,
    deletions_folder,
    path_of,
    sqlite_file,
    store_digest,
    store_lock,
)

# Each table and column in which MLflow keeps an absolute location of artifacts.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("trace_tags", "value"),
)
_ROOTS = "SELECT DISTINCT artifact_location FROM experiments"
_FOLDERS = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
_LATEST = """
    INSERT INTO latest_metrics (key, value, timestamp, step, is_nan, run_uuid)
    SELECT key, value, timestamp, step, is_nan, run_uuid FROM metrics
    WHERE run_uuid = ? AND key = ? ORDER BY step DESC, timestamp DESC, value DESC LIMIT 1
"""
_OF_DELETED = """
    SELECT run_uuid, artifact_uri FROM runs JOIN tags USING (run_uuid)
    WHERE lifecycle_stage = 'deleted' AND key = 'trainshed.id'
    UNION SELECT model_id, artifact_location FROM logged_models JOIN logged_model_tags
    USING (model_id) WHERE lifecycle_stage = 'deleted' AND tag_key = 'trainshed.digest'
"""
_REGISTERED = "SELECT source, storage_location FROM model_versions"


@contextmanager
def _transaction(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as database, database:
        yield database


def delete_points(
    file: Path, run_id: str, key: str, points: Iterable[tuple[int, int, float]]
) -> None:
    """Each point is a step, a timestamp and a value."""
    with _transaction(file) as store:
        store.executemany(
            "DELETE FROM metrics "
            "WHERE run_uuid = ? AND key = ? AND step = ? AND timestamp = ? AND value = ?",
            [(run_id, key, *point) for point in points],
        )
        store.execute("DELETE FROM latest_metrics WHERE run_uuid = ? AND key = ?", (run_id, key))
        store.execute(_LATEST, (run_id, key))


def repoint_versions(file: Path, old: str, new: str) -> None:
    """Registered versions whose files are at the URI `old` get those at `new`."""
    with _transaction(file) as store:
        store.execute(
            "UPDATE model_versions SET source = :new, storage_location = :new "
            "WHERE storage_location = :old",
            {"old": old, "new": new},
        )


def artifacts_of_deleted() -> Iterator[Path]:
    """The folders beside the store of our deleted runs and models, unless something needs them.

    `mlflow gc` cannot be kept to these: it also collects every deleted experiment.
    """
    if (file := sqlite_file()) is None or not file.exists():
        return
    with suppress(sqlite3.Error), _transaction(file) as store:
        # A run that is still here can be restored in MLflow, and its files are not sent again.
        needed = str([store.execute(_REGISTERED).fetchall(), *map(Cursor.load, known_runs())])
        for identifier, uri in store.execute(_OF_DELETED).fetchall():
            folder = path_of(uri).resolve().parent  # ID/artifacts
            is_ours = folder.is_relative_to(file.with_name(ARTIFACTS).resolve())
            if is_ours and folder.name == identifier and identifier not in needed:
                yield from filter(Path.is_dir, [folder])


def relocate_store() -> None:
    """Point the store at the artifacts beside it. Nothing changes in the place that it left."""
    if (file := sqlite_file()) is None or not file.exists() or not _former_roots(file):
        return
    with store_lock():
        for root, folders in _former_roots(file).items():
            old, new = path_of(root), file.with_name(ARTIFACTS)
            _copy_stragglers(folders, old, new)
            if file.parent == outputs_folder():
                note_former_place(old.parent)
            for run in known_runs():
                carry_cursor_over(run, old.with_name(file.name))
            with suppress(OSError):  # usually there are none
                deletions_folder(store_digest(str(old.with_name(file.name)))).rename(
                    deletions_folder()
                )
            with _transaction(file) as store:  # last, so that a kill repeats it all
                _replace_root(store, root, new.as_uri())
                _replace_root(store, str(old), str(new))


def try_to_relocate_store() -> None:
    """For commands that do not need the store. Those that do report what is wrong with it."""
    with suppress(OSError, sqlite3.Error):
        relocate_store()


def _former_roots(file: Path) -> dict[str, list[str]]:
    """Each artifact folder that the store used to lie beside, with what it keeps in it."""
    new, found = file.with_name(ARTIFACTS), {}
    with _transaction(file) as store:
        for (root,) in store.execute(_ROOTS).fetchall():
            if not (root and root.startswith("file:///") and root.endswith(f"/{ARTIFACTS}")):
                continue
            # Of two ways to one folder, the one without symbolic links is kept.
            if (old := path_of(root)) == new or old.resolve() == new.resolve() != new:
                continue
            uris = (uri for (uri,) in store.execute(_FOLDERS) if uri and uri.startswith(f"{root}/"))
            folders = [uri.removeprefix(f"{root}/") for uri in uris]
            # Else it is the user's own folder, or the database has moved without its artifacts.
            came_along = any((new / folder).exists() for folder in folders)
            if came_along or (file.parent == outputs_folder() and not old.exists()):
                found[root] = folders
    return found


def _copy_stragglers(folders: list[str], old: Path, new: Path) -> None:
    """What was written to the old place after the move, by a program that did not notice it."""
    for folder in folders:
        if (old / folder).is_dir() and not (target := new / folder).exists():
            partial = target.with_name(f".{target.name}.partial")
            shutil.copytree(old / folder, partial, dirs_exist_ok=True).rename(target)


def _replace_root(store: sqlite3.Connection, old: str, new: str) -> None:
    tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master")}
    for table, column in _LOCATIONS:
        if table in tables:
            store.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )
