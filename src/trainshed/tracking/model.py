"""A finished run's model folder as an MLflow model. pyfunc.py is what opens it again.

It is logged under a name that tells it from others. MLflow finds `runs:/ID/model` only among the
run's artifacts or as a logged model named `model`, so the newest is among those artifacts too.
"""

import re
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Run
from mlflow.exceptions import MlflowException

from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.runs.paths import short_digest
from trainshed.tracking.best import send_scores
from trainshed.tracking.client import DIGEST_TAG, MirroredRun
from trainshed.tracking.database import repoint_versions
from trainshed.tracking.environment import build_wheel, wheel_name
from trainshed.tracking.links import link, local_folder
from trainshed.tracking.packaging import package
from trainshed.tracking.store import sqlite_file

NAME = "model"
PROBLEM_TAG = "trainshed.model_not_logged"


def send_model(mirrored: MirroredRun, *, again: bool = False) -> None:
    """Each step asks the store whether it is done, so the next sync completes a killed one."""
    run, cursor = mirrored.run, mirrored.cursor
    if mirrored.status.state != "finished" or not (run.model / MANIFEST).is_file():
        return
    digest = short_digest((run.model / MANIFEST).read_bytes())
    if cursor.files.get(NAME) == digest and not again:
        return
    try:
        manifest = Manifest.read(run.model)
        for name in manifest.files:
            manifest.content(run.model, name)
    except UserError as error:  # no later sync would do better
        mirrored.client.set_tag(mirrored.id, PROBLEM_TAG, str(error)[:500])
        return
    # With this digest in the tag it has been logged, and a person may have deleted it since.
    if again or mirrored.stored.data.tags.get(DIGEST_TAG) != digest:
        _log(mirrored, manifest, digest)
    cursor.files[NAME] = digest
    cursor.save(run)


def _log(mirrored: MirroredRun, manifest: Manifest, digest: str) -> None:
    client = mirrored.client
    stored = client.get_run(mirrored.id)  # with what this sync has sent
    logged = _find_or_create(mirrored, stored, digest)
    if logged.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory() as scratch:
            _upload(mirrored, manifest, logged, Path(scratch))
        datasets = stored.inputs.dataset_inputs if stored.inputs else []
        send_scores(mirrored, logged.model_id, datasets[0].dataset if datasets else None)
        client.finalize_logged_model(logged.model_id, "READY")
    outputs = stored.outputs
    if not outputs or logged.model_id not in [each.model_id for each in outputs.model_outputs]:
        client.log_outputs(mirrored.id, [LoggedModelOutput(logged.model_id, mirrored.status.step)])
    client.set_tag(mirrored.id, DIGEST_TAG, digest)


def _upload(mirrored: MirroredRun, manifest: Manifest, logged: LoggedModel, scratch: Path) -> None:
    """A local store shares the weights with the run, and the wheel with its other models."""
    client, home = mirrored.client, local_folder(logged.artifact_location)
    folder = _emptied(home) if home else scratch
    package(mirrored.run, manifest, logged, folder)
    for name in manifest.files.values():
        link(mirrored.run.model / name, folder / name)
    wheel = folder / wheel_name()
    if twin := home and next(home.parents[1].glob(f"*/{home.name}/{wheel_name()}"), None):
        link(twin, wheel)
    else:
        write_atomically(wheel, build_wheel())
    if not home:
        client.log_model_artifacts(logged.model_id, str(folder))
    if logged.name == NAME:
        return
    if not (copy := local_folder(_in_artifacts(mirrored.stored))):
        client.log_artifacts(mirrored.id, str(folder), NAME)
        return
    _emptied(copy)
    for file in filter(Path.is_file, folder.rglob("*")):
        link(file, copy / file.relative_to(folder))


def _emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def _in_artifacts(stored: Run) -> str:
    return f"{stored.info.artifact_uri}/{NAME}"


def _models_of(client: MlflowClient, stored: Run) -> list[LoggedModel]:
    """Those that we logged, the newest first."""
    found = client.search_logged_models(
        [stored.info.experiment_id],
        f"source_run_id = '{stored.info.run_id}'",
        order_by=[{"field_name": "creation_time", "ascending": False}],
    )
    return [model for model in found if DIGEST_TAG in model.tags]


def current_model(client: MlflowClient, stored: Run, run: RunDir) -> LoggedModel | None:
    """The one with the weights that the run's folder holds, if the store has it whole."""
    if not (run.model / MANIFEST).is_file():
        return None
    digest = short_digest((run.model / MANIFEST).read_bytes())
    same = (model for model in _models_of(client, stored) if model.tags[DIGEST_TAG] == digest)
    return next((model for model in same if model.status == LoggedModelStatus.READY), None)


def _find_or_create(mirrored: MirroredRun, stored: Run, digest: str) -> LoggedModel:
    """`runs:/ID/model` means the run's newest model, so only that one can serve."""
    client, status = mirrored.client, mirrored.status
    earlier = _models_of(client, stored)
    if earlier and earlier[0].tags[DIGEST_TAG] == digest:
        return earlier[0]
    # A logged model named `model` hides the artifacts, so only a newer one can take its place.
    is_hidden = any(model.name == NAME for model in earlier)
    name = NAME if is_hidden or not _free_artifacts(client, stored, earlier) else _name(mirrored)
    tags = {DIGEST_TAG: digest}
    if mirrored.run.config().refit:
        tags["metrics"] = "of the fit before the refit"
    return client.create_logged_model(
        stored.info.experiment_id, name, mirrored.id, tags, stored.data.params, status.model
    )


def _name(mirrored: MirroredRun) -> str:
    """With the step of the weights, which tells the models of an extended run apart."""
    status, config = mirrored.status, mirrored.run.config()
    step = ((mirrored.run.result() or {}).get("training") or {}).get("best_step")
    name = status.name if str(status.model) in status.name else f"{status.model} {status.name}"
    weights = "refit" if config.refit else f"step {step or 0}"
    return re.sub(r"[/:.%\"']", "_", f"{name[:200]}, {weights}")


def _free_artifacts(client: MlflowClient, stored: Run, earlier: list[LoggedModel]) -> bool:
    """Whether the model among the artifacts may be replaced. A registered version must not change.

    `mlflow.register_model("runs:/ID/model")` makes one that points at those very files.
    """
    if not (digest := stored.data.tags.get(DIGEST_TAG)):
        return True
    place = _in_artifacts(stored)
    twin = next((model for model in earlier if model.tags[DIGEST_TAG] == digest), None)
    if twin and (file := sqlite_file()):
        repoint_versions(file, place, twin.artifact_location)
    try:
        versions = client.search_model_versions(f"run_id = '{stored.info.run_id}'")
    except MlflowException:  # a server may have no registry, or keep it from this user
        return False
    return all(version.source != place for version in versions)
