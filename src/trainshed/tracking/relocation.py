"""A SQLite store that was moved or copied. MLflow holds its artifacts' locations as absolute."""

import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from trainshed.runs.outputs import known_runs, note_former_place
from trainshed.runs.paths import outputs_folder
from trainshed.tracking import database
from trainshed.tracking.cursor import carry_over
from trainshed.tracking.store import ARTIFACTS, one_at_a_time, sqlite_file


def relocate_store() -> None:
    """Point the store at the artifacts beside it. Nothing changes in the place that it left."""
    if (file := sqlite_file()) is None or not file.exists() or not _former_roots(file):
        return
    with one_at_a_time():
        for root, folders in _former_roots(file).items():
            old, new = _path(root), file.with_name(ARTIFACTS)
            _fetch(folders, old, new)
            if file.parent == outputs_folder():
                note_former_place(old.parent)
            for run in known_runs():
                carry_over(run, old.with_name(file.name))
            with database.transaction(file) as store:  # last, so that a kill repeats it all
                database.replace_root(store, root, new.as_uri())
                database.replace_root(store, str(old), str(new))


def try_to_relocate_store() -> None:
    """For commands that do not need the store. Those that do report what is wrong with it."""
    with suppress(OSError, sqlite3.Error):
        relocate_store()


def _former_roots(file: Path) -> dict[str, list[str]]:
    """Each artifact folder that the store used to lie beside, with what it keeps in it."""
    new, found = file.with_name(ARTIFACTS), {}
    with database.transaction(file) as store:
        for root in database.artifact_roots(store):
            if not (root and root.startswith("file:///") and root.endswith(f"/{ARTIFACTS}")):
                continue
            # Of two ways to one folder, the one without symbolic links is kept.
            if (old := _path(root)) == new or old.resolve() == new.resolve() != new:
                continue
            folders = database.artifact_folders(store, root)
            # Else it is the user's own folder, or the database has moved without its artifacts.
            came_along = any((new / folder).exists() for folder in folders)
            if came_along or (file.parent == outputs_folder() and not old.exists()):
                found[root] = folders
    return found


def _fetch(folders: list[str], old: Path, new: Path) -> None:
    """What was written to the old place after the move, by a program that did not notice it."""
    for folder in folders:
        if (old / folder).is_dir() and not (target := new / folder).exists():
            partial = target.with_name(f".{target.name}.partial")
            shutil.copytree(old / folder, partial, dirs_exist_ok=True).rename(target)


def _path(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path))
