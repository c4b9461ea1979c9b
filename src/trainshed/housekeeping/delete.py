"""Delete runs and sweeps: their own files here, and their runs in MLflow."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.config.paths import local_paths
from trainshed.config.schema import RunConfig
from trainshed.errors import UserError
from trainshed.housekeeping.target import Target, lock
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import (
    forecaster_of,
    forget_run,
    known_sweeps,
    readable_runs,
    relocated_path,
    runs_in,
)
from trainshed.runs.removal import files_of, remove, remove_if_empty, remove_run
from trainshed.runs.sweep_record import (
    DELETED,
    LEADERBOARD,
    REPORT,
    STUDY,
    SWEEP_FILE,
    SWEEP_LOG,
)
from trainshed.sweeps.trials import PLAN_FILE, read_plan
from trainshed.tracking.copies import Known, original_of
from trainshed.tracking.deletions import note_deleted_run, note_deleted_sweep

_OF_A_SWEEP = (DELETED, LEADERBOARD, REPORT, STUDY, SWEEP_LOG, PLAN_FILE, SWEEP_FILE)


def own_files(target: Target) -> list[Path]:
    return [file for run in target.runs for file in files_of(run)] + _sweep_files(target)


def _sweep_files(target: Target) -> list[Path]:
    home = target.home
    files = [*(home.path / name for name in _OF_A_SWEEP), home.stop_request, home.lock_file]
    return files if target.record else []


def only_here(targets: list[Target]) -> list[RunDir]:
    """Their runs and folds, less those whose run in MLflow also stands for a copy that stays."""
    known = readable_runs()
    doomed = [run for target in targets for run in target.runs_and_folds]
    gone = {run.path.resolve() for run in doomed}
    staying = {status.id for run, status in known.items() if run.path.resolve() not in gone}
    return [run for run in doomed if not _is_shared(run, known, staying, gone)]


def _is_shared(run: RunDir, known: Known, staying: set[str], gone: set[Path]) -> bool:
    with suppress(UserError):  # a damaged run can be deleted too
        original = original_of(run, known)
        return run.status().id in staying or bool(original and original.path.resolve() not in gone)
    return False


def needed_paths() -> Iterator[tuple[RunDir, str, Path]]:
    """Each unfinished run or sweep, with a key of its config and the path that this names."""
    configs: list[tuple[RunDir, RunConfig]] = []
    for run, status in readable_runs().items():
        with suppress(UserError):
            if status.state != "finished" and not run.parent_run():
                configs.append((run, run.config()))
    for folder, record in known_sweeps().items():
        with suppress(UserError):
            if record.state != "finished" and (plan := read_plan(folder)):
                holders = (*plan.trials, *(plan.space.bases if plan.space else ()))
                configs += [(RunDir(folder), each.config) for each in holders]
    for home, config in configs:
        named = [("init_from", config.init_from), *(("data", p) for p in local_paths(config))]
        yield from ((home, key, Path(relocated_path(p)).resolve()) for key, p in named if p)


def dependents(targets: list[Target]) -> list[tuple[RunDir, str]]:
    """The unfinished runs and sweeps that read their files, each with the key that does."""
    homes = {run.path.resolve() for target in targets for run in (target.home, *target.runs)}
    files = [file.parent.resolve() / file.name for target in targets for file in own_files(target)]

    def is_lost(path: Path) -> bool:
        # A run is named by its folder, and its shards or a fold by a folder inside that.
        holds_some = path in homes or not homes.isdisjoint(path.parents)
        return holds_some and any(path.is_relative_to(f) or f.is_relative_to(path) for f in files)

    found = (
        (home, key)
        for home, key, path in needed_paths()
        if home.path.resolve() not in homes and is_lost(path)
    )
    return list(dict.fromkeys(found))


def backtests_left(targets: list[Target]) -> list[RunDir]:
    """The backtests that would stay without the model and the forecasts that they trade."""
    doomed, found = {run.path.resolve() for target in targets for run in target.runs}, []
    for run in readable_runs():
        with suppress(UserError):
            if run.path.resolve() not in doomed and forecaster_of(run).path.resolve() in doomed:
                found.append(run)
    return found


def delete(target: Target, in_mlflow: list[RunDir]) -> None:
    """`in_mlflow` is what `only_here` gave. That is noted first, since the files hold the ids."""
    with target.locked():
        runs = target.runs
        for run in set(target.runs_and_folds).intersection(in_mlflow):
            note_deleted_run(run, _attempts(run))
        if not target.record:
            if target.sweep:
                _keep_scores(target.home)
            _remove(target.home)
            return
        if set(runs) <= set(in_mlflow):
            note_deleted_sweep(target.record.id, runs + runs_in(target.home.path / DELETED))
        for run in runs:
            with lock(run):
                _remove(run)
        remove(_sweep_files(target))
        remove_if_empty(target.home.path)


def _remove(run: RunDir) -> None:
    remove_run(run)
    forget_run(run)


def _attempts(run: RunDir) -> int:
    with suppress(UserError):
        return len(run.provenance().attempts)
    return sys.maxsize  # it is damaged, so nothing shows that another copy is ahead


def _keep_scores(trial: RunDir) -> None:
    """Its sweep goes on ranking and counting it, or deleting the worst would flatter the rest."""
    kept, first = trial.as_deleted_trial(), trial.fold(0)
    files = [trial.config_file, trial.provenance_file, trial.result_file, trial.metrics]
    scores = (trial.validation / name for name in ("losses.parquet", "returns.parquet"))
    files += [first.result_file, first.metrics, *scores]
    files += [*trial.mirror_state.glob("*.json"), trial.status_file]
    with suppress(UserError):
        trial.write_status(trial.status())  # in case it was missing
    for file in filter(Path.is_file, files):
        (copy := kept.path / file.relative_to(trial.path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
