"""A copy of a run has its original's id. Once it is continued, it gets one of its own.

A folder that was moved leaves no original behind, and so stays the run that it was.
"""

import math
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import readable_runs, runs_in
from trainshed.runs.recovery import places_of, read_origin, write_origin
from trainshed.runs.status import Parent, Status
from trainshed.runs.sweep_record import SWEEP_FILE, read_record, record_or_none, write_record
from trainshed.tracking.store import Cursor, mark_unsent, path_of

Known = dict[RunDir, Status]


def original_of(run: RunDir, known: Known | None = None) -> RunDir | None:
    """The run that this one is a copy of. `known` spares a caller with many runs the search."""
    if not run.exists():
        return None
    identifier = run.status().id
    if (uri := Cursor.load(run).folder) and (sender := _run_at(uri, identifier)):
        return None if sender.path.samefile(run.path) else sender
    if any(any(_is_where_it_trained(each)) for each in (run, run.parent_run()) if each):
        return None
    known = readable_runs() if known is None else known
    twins = [other for other, status in known.items() if status.id == identifier]
    first = min([run, *twins], key=_precedence)
    return None if first.path.samefile(run.path) else first


def _run_at(uri: str, identifier: str) -> RunDir | None:
    run = RunDir(path_of(uri))
    with suppress(UserError, OSError):
        return run if run.exists() and run.status().id == identifier else None
    return None


def _is_where_it_trained(run: RunDir) -> list[bool]:
    """By its absolute path, and by its path from the outputs folder."""
    places = origin.places if (origin := read_origin(run)) else (None, None)
    return [then == now for then, now in zip(places, places_of(run), strict=True)]


def _precedence(run: RunDir) -> tuple[list[bool], bool, float, Path]:
    """Lowest for the original. The lock file is made once, and no copy can keep its ctime."""
    made = run.lock_file.stat().st_ctime_ns if run.lock_file.exists() else math.inf
    has_moved = [not is_there for is_there in _is_where_it_trained(run)]
    return has_moved, run.status().name != run.path.name, made, run.path


def has_own_attempts(copy: RunDir, original: RunDir) -> bool:
    own, shared = ({each.started for each in run.provenance().attempts} for run in (copy, original))
    return bool(own - shared)


def files_changed_by_separating(run: RunDir) -> list[Path]:
    """So that a refused attempt can put them back."""
    if not original_of(run):
        return []
    top = _copied_as_a_whole(run)
    members = runs_in(top) if (top / SWEEP_FILE).exists() else [RunDir(top)]
    members += [fold for member in members for fold in runs_in(member.folds)]
    files = [file for each in members for file in (each.status_file, each.origin_file)]
    return [top / SWEEP_FILE, *files, *(f for m in members for f in m.mirror_state.glob("*.json"))]


def separate_copy(run: RunDir, parent: Parent | None = None) -> None:
    """Make a copy a run of its own, with the run or sweep that it was copied in."""
    if not original_of(run):
        return
    top = run.path if parent else _copied_as_a_whole(run)
    if not separate_sweep(top):
        _give_new_id(RunDir(top), parent)


def separate_sweep(folder: Path) -> str | None:
    """If the folder is a copy of a sweep, returns the id that it has from now on."""
    if not _is_copy_of_a_sweep(folder):
        return None
    record = read_record(folder).model_copy(update={"id": uuid.uuid4().hex})
    for trial in runs_in(folder):
        _give_new_id(trial, Parent(id=record.id, name=record.name))
    write_record(folder, record)
    return record.id


def _copied_as_a_whole(run: RunDir) -> Path:
    """The outermost folder around a copy that is a copy too."""
    if (whole := run.parent_run()) and original_of(whole):
        run = whole
    return run.path.parent if _is_copy_of_a_sweep(run.path.parent) else run.path


def _is_copy_of_a_sweep(folder: Path) -> bool:
    if not (record := record_or_none(folder)):
        return False
    known = readable_runs()
    homes = {first.path.parent for run in runs_in(folder) if (first := original_of(run, known))}
    others = (record_or_none(home) for home in homes if not home.samefile(folder))
    return any(other and other.id == record.id for other in others)


def _give_new_id(run: RunDir, parent: Parent | None) -> None:
    """The folds first, so that a kill leaves a run that is still seen as a copy."""
    config, status = run.config(), run.status()
    status.id, status.name = uuid.uuid4().hex, config.run_name or run.path.name
    status.parent, status.mlflow_run_id = parent, None
    for fold in runs_in(run.folds):
        _give_new_id(fold, Parent(id=status.id, name=status.name))
    if run.mirror_state.exists():
        shutil.rmtree(run.mirror_state)
    run.write_status(status)
    write_origin(run, status)
    if config.mlflow.enabled:
        mark_unsent(run)
