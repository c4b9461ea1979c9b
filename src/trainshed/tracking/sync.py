"""Copy what is new in a run directory to MLflow. Repeating it, or killing it, does no harm."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

# First, since it sets the variables that MLflow reads as it is imported.
from trainshed.tracking.client import (
    MirroredRun,
    connect,
    describe_error,
    find_or_create,
    is_deleted,
    is_outdated,
    note_attempts,
    set_state,
)

# isort: split
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Param

from trainshed.config.paths import named_paths
from trainshed.config.schema import DataModulePart, RunConfig
from trainshed.errors import RunError, UserError, counted
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import index_run, known_runs, readable_runs
from trainshed.runs.status import Lock
from trainshed.tracking import tags
from trainshed.tracking.baselines import send_baselines
from trainshed.tracking.best import send_best
from trainshed.tracking.copies import Known, has_own_attempts, original_of, separate_copy
from trainshed.tracking.links import send_file
from trainshed.tracking.metrics import send_metrics
from trainshed.tracking.model import send_model
from trainshed.tracking.registry import register_once
from trainshed.tracking.standing import send_standing
from trainshed.tracking.store import Cursor, ending, folder_uri, shown_store
from trainshed.tracking.sweep import send_parent, trial_facts

INTERIM_SECONDS = 30
TRIAL_INTERIM_SECONDS = 300  # side by side, trials leave no core idle for drawing


def sync(
    client: MlflowClient, run: RunDir, *, resend: bool = False, known: Known | None = None
) -> str | None:
    """Returns the MLflow run's id, or None if the run is deleted there or is only a copy."""
    is_copy = _is_only_a_copy(run, known)
    run.mirror_state.mkdir(exist_ok=True)
    with FileLock(run.mirror_state / "lock"):
        # The status first: once it says that the run has ended, every other file is whole.
        status, cursor, run_id = run.current_status(), Cursor.load(run), None
        if not is_copy:
            stored, cursor = find_or_create(client, run, status, resend=resend)
            cursor.folder, cursor.deleted = folder_uri(run), not stored or is_deleted(stored)
            if stored and not is_outdated(run, stored):
                mirrored = MirroredRun(client, run, status, stored, cursor)
                if not cursor.deleted:
                    _send_run(mirrored)
                    run_id = mirrored.id
                send_parent(mirrored)
        cursor.complete = ending(status)
        cursor.save(run)
    if run_id:
        _note_run_id(run, run_id)
    return run_id


def sync_all(chosen: list[RunDir], *, resend: bool = False) -> Iterator[str]:
    """Yields lines for the user. With no run chosen: all but those with `mlflow.enabled=false`."""
    done, deleted, copies, problems = 0, 0, [], []
    try:
        client = connect()
        client.search_experiments(max_results=1)
    except Exception as error:
        raise RunError(
            f"MLflow at {shown_store()} cannot be reached ({describe_error(error)}). "
            "Nothing is lost: check MLFLOW_TRACKING_URI, and repeat this when the store is back."
        ) from None
    folds = [RunDir(path) for run in chosen for path in sorted(run.folds.glob("*"))]
    known = readable_runs()
    for run in chosen + folds or known_runs():
        try:
            if chosen or run.config().mlflow.enabled:
                if sync(client, run, resend=resend, known=known):
                    index_run(run)
                    done += 1
                elif Cursor.load(run).deleted:
                    deleted += 1
                else:
                    copies.append(run)
        except UserError as error:
            problems.append(str(error))
        except Exception as error:
            problems.append(f"{run.shown} was not sent: {describe_error(error)}")
    yield f"MLflow at {shown_store()} is up to date with {counted(done, 'run')}."
    if deleted:
        yield (
            f"{counted(deleted, 'run')} that it once had {'stays' if deleted == 1 else 'stay'} "
            "deleted. Restore a run in MLflow; if it is gone from there too, add --resend."
        )
    if copies:
        names = ", ".join(run.shown for run in copies[:3]) + (", ..." if len(copies) > 3 else "")
        yield f"A copy of a run is sent once you continue it. Left out ({len(copies)}): {names}"
    if problems:
        raise RunError("\n".join(problems))


def _is_only_a_copy(run: RunDir, known: Known | None) -> bool:
    if not (original := original_of(run, known)):
        return False
    # One that has trained on, and was not seen to be a copy then, becomes a run of its own now.
    if has_own_attempts(run, original) and (lock := Lock.acquire(run.lock_file)):
        with lock:
            separate_copy(run)
        return False
    return True


def _send_run(mirrored: MirroredRun) -> None:
    status = mirrored.status
    _send_facts(mirrored)
    send_metrics(mirrored)
    send_best(mirrored)
    send_standing(mirrored.client, mirrored.stored, mirrored.run)
    note_attempts(mirrored)
    ended = int(status.heartbeat.timestamp() * 1000)
    set_state(mirrored.client, mirrored.stored, tags.STATES[status.state], ended)
    _send_files(mirrored)  # after the state, since uploads may be large and slow
    send_baselines(mirrored)
    send_model(mirrored)
    if status.model and not mirrored.run.report.exists():
        _send_interim_report(mirrored)
    if status.state == "finished" and not status.parent:  # a sweep registers only its winner
        register_once(mirrored.client, mirrored.run)


def _send_facts(mirrored: MirroredRun) -> None:
    client, run, stored, status = mirrored.client, mirrored.run, mirrored.stored, mirrored.status
    config, provenance = run.config(), run.provenance()
    swept, pruned = trial_facts(mirrored)
    result = run.result()
    settings = swept | tags.run_params(config)
    if count := ((result or {}).get("training") or {}).get("parameters"):
        settings["parameter_count"] = str(count)
    if params := [Param(k, v) for k, v in settings.items() if k not in stored.data.params]:
        client.log_batch(mirrored.id, params=params)
    wanted = tags.run_tags(config, status, provenance, result) | tags.start_tags(run) | pruned
    was_ours = partial(tags.run_wrote, client, mirrored.id, run)
    tags.send_tags(client, stored, wanted, tags.Given.by(config, status.name), was_ours)
    if (data := provenance.data) and not (stored.inputs and stored.inputs.dataset_inputs):
        name, path = _name_and_place(config)
        source, profile = json.dumps({"uri": path}), json.dumps(data.summary)
        dataset = Dataset(
            name[:200], data.fingerprint[:32] or "none", "local", source, profile=profile
        )
        context = InputTag("mlflow.data.context", "training")
        client.log_inputs(mirrored.id, [DatasetInput(dataset, [context])])


def _name_and_place(config: RunConfig) -> tuple[str, str]:
    """Of the dataset. The user's own is named after the class that loads it."""
    if config.model and isinstance(config.data, DataModulePart):
        loader = config.data if config.data.class_path else config.model
        place = next(iter(named_paths(config).values()), loader.class_path)
        return loader.class_path.rpartition(".")[2], place
    path = str(config.data.settings.get("path") or "sample")
    return path.rstrip("/").rpartition("/")[2], path


def _send_files(mirrored: MirroredRun) -> None:
    """Checkpoints stay in the run directory."""
    run, cursor = mirrored.run, mirrored.cursor
    files = [run.config_file, run.provenance_file, run.training_log]
    if not mirrored.status.active:
        files += [run.log, run.result_file, run.report, run.predictions, run.backtest, run.skipped]
        files += [run.returns, *run.plots.glob("*.png")]
    for file in filter(Path.is_file, files):
        name = PurePosixPath(file.relative_to(run.path))
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:16]
        if cursor.files.get(str(name)) != digest:
            send_file(mirrored, file, name.parent.name or None)
            cursor.files[str(name)] = digest
            cursor.save(run)


def _send_interim_report(mirrored: MirroredRun) -> None:
    """The learning curves so far. Drawn here and seldom, so that they cost training nothing."""
    run, status, sent = mirrored.run, mirrored.status, mirrored.cursor.files
    every = TRIAL_INTERIM_SECONDS if status.parent else INTERIM_SECONDS
    period = int((time.time() - status.created.timestamp()) / every)
    if status.parent and status.active and not period:
        return
    version = ending(status) or f"interim {period}"
    if sent.get(run.report.name) != version:
        from trainshed.report.page import render

        mirrored.client.log_text(mirrored.id, render(run, None).html, run.report.name)
        sent[run.report.name] = version


def _note_run_id(run: RunDir, run_id: str) -> None:
    """For a run that ended before the store answered. A live run's supervisor does this itself."""
    if run.remote():  # its follower, or its job, owns status.json
        return
    with suppress(OSError):
        if run.status().mlflow_run_id != run_id and (lock := Lock.acquire(run.lock_file)):
            with lock:
                run.write_status(run.status().model_copy(update={"mlflow_run_id": run_id}))
