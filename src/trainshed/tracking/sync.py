"""Copy what is new in a run directory to MLflow. Repeating it, or killing it, does no harm."""

import json
from contextlib import suppress
from typing import cast

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from trainshed.config.schema import RunConfig
from trainshed.runs.directory import RunDir
from trainshed.runs.lock import Lock
from trainshed.runs.metrics import read_rows
from trainshed.runs.status import Status
from trainshed.tracking import facts
from trainshed.tracking.artifacts import send_artifacts
from trainshed.tracking.client import ID_TAG, experiment_id, find_by_id, one_at_a_time
from trainshed.tracking.cursor import Cursor, ending
from trainshed.tracking.sweep import Sweep

PARENT_TAG = "mlflow.parentRunId"
METRICS_A_CALL = 1000


def sync(client: MlflowClient, run: RunDir) -> str:
    """Returns the MLflow run's id."""
    run.mirror_state.mkdir(exist_ok=True)
    with FileLock(run.mirror_state / "lock"):
        # The status first: once it says that the run has ended, every other file is whole.
        status, config = run.notice_loss(), run.config()
        mirrored, cursor = _find_or_create(client, run, status, config)
        sweep = Sweep.of(run, status)
        if mirrored.info.lifecycle_stage == "active":  # a run that the user deleted stays so
            _send_facts(client, mirrored, run, status, config, sweep)
            _send_metrics(client, run, cursor)
            # The state before the uploads, which may be large and slow.
            _send_state(client, mirrored, status)
            send_artifacts(client, run, cursor, status)
        if parent := mirrored.data.tags.get(PARENT_TAG):
            (sweep.send if sweep else _send_parent_state)(client, client.get_run(parent))
        cursor.complete = ending(status)
        cursor.save(run)
    _note_run_id(run, mirrored.info.run_id)
    return mirrored.info.run_id


def _find_or_create(
    client: MlflowClient, run: RunDir, status: Status, config: RunConfig
) -> tuple[Run, Cursor]:
    if (cursor := Cursor.load(run)).run_id:
        try:
            return client.get_run(cursor.run_id), cursor
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    began = int(status.created.timestamp() * 1000)

    def ensure(identifier: str, name: str, tags: dict[str, str]) -> Run:
        found = find_by_id(client, experiment, identifier)
        return found or client.create_run(experiment, began, tags | {ID_TAG: identifier}, name)

    with one_at_a_time():
        experiment = experiment_id(client, config.mlflow.experiment)
        tags = {}
        if parent := status.parent:
            tags[PARENT_TAG] = ensure(parent.id, parent.name, {}).info.run_id
        mirrored = ensure(status.id, status.name, tags)
        if tags and PARENT_TAG not in mirrored.data.tags:  # one of its own folds created it
            client.set_tag(mirrored.info.run_id, PARENT_TAG, tags[PARENT_TAG])
    cursor = Cursor(run_id=mirrored.info.run_id)
    cursor.save(run)
    return mirrored, cursor


def _send_facts(
    client: MlflowClient,
    mirrored: Run,
    run: RunDir,
    status: Status,
    config: RunConfig,
    sweep: Sweep | None,
) -> None:
    run_id, has, provenance = mirrored.info.run_id, mirrored.data, run.provenance()
    settings, wanted = facts.params(config), facts.tags(config, status, provenance, run.result())
    if sweep:
        settings, wanted = sweep.params_of(run) | settings, wanted | sweep.tags_of(run, status)
    params = [Param(k, v) for k, v in settings.items() if k not in has.params]
    tags = [RunTag(k, v) for k, v in wanted.items() if has.tags.get(k, "") != v]
    if params or tags:
        client.log_batch(run_id, params=params, tags=tags)
    if (data := provenance.data) and not (mirrored.inputs and mirrored.inputs.dataset_inputs):
        path = str(config.data.settings.get("path") or "sample")
        name = path.rstrip("/").rpartition("/")[2][:200]
        source, profile = json.dumps({"uri": path}), json.dumps(data.summary)
        dataset = Dataset(name, data.fingerprint[:32], "local", source, profile=profile)
        context = InputTag("mlflow.data.context", "training")
        client.log_inputs(run_id, [DatasetInput(dataset, [context])])


def _send_metrics(client: MlflowClient, run: RunDir, cursor: Cursor) -> None:
    batch: list[Metric] = []

    def send() -> None:
        if batch:
            client.log_batch(cast(str, cursor.run_id), metrics=batch)
            batch.clear()
            cursor.save(run)

    for row, offset in read_rows(run.metrics, cursor.offset):
        cursor.offset = offset
        for name, value in row.metrics.items():
            if row.step > cursor.steps.get(key := facts.valid_key(name), -1):
                cursor.steps[key] = row.step
                batch.append(Metric(key, value, int(row.time * 1000), row.step))
        if len(batch) >= METRICS_A_CALL:
            send()
    send()


def _send_state(client: MlflowClient, mirrored: Run, status: Status) -> None:
    state = facts.STATES[status.state]
    if status.active:
        if mirrored.info.status != state:
            client.update_run(mirrored.info.run_id, state)
    else:
        client.set_terminated(mirrored.info.run_id, state, int(status.heartbeat.timestamp() * 1000))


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
    if run.away():  # its follower, or its job, owns status.json
        return
    with suppress(OSError):
        if run.status().mlflow_run_id != run_id and (lock := Lock.acquire(run.lock_file)):
            with lock:
                run.write_status(run.status().model_copy(update={"mlflow_run_id": run_id}))
