"""Copy what is new in a run directory to MLflow. Repeating it, or killing it, does no harm."""

import json
from contextlib import suppress
from functools import partial

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, Run

from trainshed.runs.directory import RunDir
from trainshed.runs.status import Lock, Status
from trainshed.tracking import facts
from trainshed.tracking.artifacts import send_artifacts
from trainshed.tracking.client import ID_TAG, run_or_none
from trainshed.tracking.copies import Known, has_own_attempts, original_of, separate
from trainshed.tracking.cursor import Cursor, ending, folder_of
from trainshed.tracking.earlier import run_wrote
from trainshed.tracking.lookup import PARENT_TAG, find_or_create, is_outdated, note_attempts
from trainshed.tracking.metrics import send_metrics
from trainshed.tracking.sweep import Sweep
from trainshed.tracking.tags import send_tags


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
            mirrored, cursor = find_or_create(client, run, status, resend=resend)
            cursor.folder = folder_of(run)
            cursor.deleted = not mirrored or mirrored.info.lifecycle_stage != "active"
            if mirrored and not is_outdated(run, mirrored):
                if not cursor.deleted:
                    run_id = _send_run(client, mirrored, run, status, cursor)
                _send_parent(client, mirrored, run, status)
        cursor.complete = ending(status)
        cursor.save(run)
    if run_id:
        _note_run_id(run, run_id)
    return run_id


def _is_only_a_copy(run: RunDir, known: Known | None) -> bool:
    if not (original := original_of(run, known)):
        return False
    # One that has trained on, and was not seen to be a copy then, becomes a run of its own now.
    if has_own_attempts(run, original) and (lock := Lock.acquire(run.lock_file)):
        with lock:
            separate(run)
        return False
    return True


def _send_run(
    client: MlflowClient, mirrored: Run, run: RunDir, status: Status, cursor: Cursor
) -> str:
    _send_facts(client, mirrored, run, status)
    send_metrics(client, run, cursor)
    note_attempts(client, run, mirrored, trained=cursor.attempt or 0)
    _send_state(client, mirrored, status)  # before the uploads, which may be large and slow
    send_artifacts(client, run, cursor, status)
    return mirrored.info.run_id


def _send_facts(client: MlflowClient, mirrored: Run, run: RunDir, status: Status) -> None:
    run_id, config, provenance = mirrored.info.run_id, run.config(), run.provenance()
    settings, wanted = facts.params(config), facts.tags(config, status, provenance, run.result())
    if sweep := Sweep.of(run, status):
        settings, wanted = sweep.params_of(run) | settings, wanted | sweep.tags_of(run, status)
    if params := [Param(k, v) for k, v in settings.items() if k not in mirrored.data.params]:
        client.log_batch(run_id, params=params)
    send_tags(client, mirrored, wanted, status.name, partial(run_wrote, client, run_id, run))
    if (data := provenance.data) and not (mirrored.inputs and mirrored.inputs.dataset_inputs):
        path = str(config.data.settings.get("path") or "sample")
        name = path.rstrip("/").rpartition("/")[2][:200]
        source, profile = json.dumps({"uri": path}), json.dumps(data.summary)
        dataset = Dataset(name, data.fingerprint[:32], "local", source, profile=profile)
        context = InputTag("mlflow.data.context", "training")
        client.log_inputs(run_id, [DatasetInput(dataset, [context])])


def _send_state(client: MlflowClient, mirrored: Run, status: Status) -> None:
    state = facts.STATES[status.state]
    if status.active:
        if mirrored.info.status != state:
            client.update_run(mirrored.info.run_id, state)
    else:
        client.set_terminated(mirrored.info.run_id, state, int(status.heartbeat.timestamp() * 1000))


def _send_parent(client: MlflowClient, mirrored: Run, run: RunDir, status: Status) -> None:
    parent = run_or_none(client, mirrored.data.tags.get(PARENT_TAG))
    # A person may have collected it, or nested the run under one of their own.
    if parent and status.parent and parent.data.tags.get(ID_TAG) == status.parent.id:
        sweep = Sweep.of(run, status)
        (sweep.send if sweep else _send_parent_state)(client, parent)


def _send_parent_state(client: MlflowClient, parent: Run) -> None:
    """For trials that came without their sweep's folder. The parent of folds is a run itself."""
    if "state" in parent.data.tags or parent.info.lifecycle_stage != "active":
        return
    run_id = parent.info.run_id
    children = client.search_runs([parent.info.experiment_id], f"tags.`{PARENT_TAG}` = '{run_id}'")
    states = {child.info.status for child in children}
    state = next((s for s in ("RUNNING", "FAILED", "KILLED") if s in states), "FINISHED")
    if state != "RUNNING":
        client.set_terminated(
            run_id, state, max((c.info.end_time or 0 for c in children), default=0)
        )
    elif parent.info.status != state:
        client.update_run(run_id, state)


def _note_run_id(run: RunDir, run_id: str) -> None:
    """For a run that ended before the store answered. A live run's supervisor does this itself."""
    if run.remote():  # its follower, or its job, owns status.json
        return
    with suppress(OSError):
        if run.status().mlflow_run_id != run_id and (lock := Lock.acquire(run.lock_file)):
            with lock:
                run.write_status(run.status().model_copy(update={"mlflow_run_id": run_id}))
