"""A finished run's model folder as an MLflow model. pyfunc.py is what opens it again."""

import hashlib
import platform
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Run
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.runs.status import Status
from trainshed.tracking.cursor import Cursor

NAME = "model"
DIGEST_TAG, PROBLEM_TAG = "trainshed.digest", "trainshed.model_not_logged"
LOADER = "trainshed.tracking.pyfunc"  # stored in every model, so it must not move
# Not trainshed itself: it is on no index, where the name could be anyone's.
_REQUIRED = ("mlflow", "torch", "numpy", "polars")
_TYPES = {
    "text": DataType.string,
    "time": DataType.datetime,
    "number": DataType.double,
    "integer": DataType.long,
    "boolean": DataType.boolean,
}
_OPTION_TYPES = {
    bool: DataType.boolean,
    int: DataType.long,
    float: DataType.double,
    str: DataType.string,
}


def send_model(client: MlflowClient, run: RunDir, cursor: Cursor, status: Status) -> None:
    """Each step asks the store whether it is done, so the next sync completes a killed one."""
    if status.state != "finished" or not (run.model / MANIFEST).is_file():
        return
    digest = hashlib.sha256((run.model / MANIFEST).read_bytes()).hexdigest()[:16]
    if cursor.files.get(NAME) == digest:
        return
    assert cursor.run_id
    try:
        manifest = Manifest.read(run.model)
        files = {
            stored: manifest.content(run.model, name) for name, stored in manifest.files.items()
        }
    except UserError as error:  # no later sync would do better
        client.set_tag(cursor.run_id, PROBLEM_TAG, str(error)[:500])
        return
    mirrored = client.get_run(cursor.run_id)
    if mirrored.data.tags.get(DIGEST_TAG) != digest:  # or it was logged, and perhaps deleted since
        _log(client, mirrored, run, status, manifest, files, digest)
    cursor.files[NAME] = digest
    cursor.save(run)


def _log(
    client: MlflowClient,
    mirrored: Run,
    run: RunDir,
    status: Status,
    manifest: Manifest,
    files: dict[str, bytes],
    digest: str,
) -> None:
    logged = _find_or_create(client, mirrored, digest, status)
    if logged.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory() as folder:
            _package(run, manifest, files, logged, Path(folder))
            client.log_model_artifacts(logged.model_id, folder)
        client.finalize_logged_model(logged.model_id, "READY")
    outputs = mirrored.outputs.model_outputs if mirrored.outputs else []
    if logged.model_id not in [output.model_id for output in outputs]:
        client.log_outputs(mirrored.info.run_id, [LoggedModelOutput(logged.model_id, status.step)])
    client.set_tag(mirrored.info.run_id, DIGEST_TAG, digest)


def _find_or_create(
    client: MlflowClient, mirrored: Run, digest: str, status: Status
) -> LoggedModel:
    """`runs:/ID/model` means the run's newest model, so only that one can serve."""
    experiment, run_id = mirrored.info.experiment_id, mirrored.info.run_id
    newest = client.search_logged_models(
        [experiment],
        f"source_run_id = '{run_id}' AND name = '{NAME}'",
        max_results=1,
        order_by=[{"field_name": "creation_time", "ascending": False}],
    )
    if newest and newest[0].tags.get(DIGEST_TAG) == digest:
        return newest[0]
    tags = {DIGEST_TAG: digest}
    return client.create_logged_model(experiment, NAME, run_id, tags, model_type=status.model)


def _package(
    run: RunDir, manifest: Manifest, files: dict[str, bytes], logged: LoggedModel, folder: Path
) -> None:
    shutil.copyfile(run.model / MANIFEST, folder / MANIFEST)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    model = Model(
        run_id=logged.source_run_id, model_id=logged.model_id, signature=_signature(manifest)
    )
    model.add_flavor(
        "python_function",
        loader_module=LOADER,
        python_version=platform.python_version(),
        config={"python_path": run.config().python_path},
    )
    model.save(str(folder / "MLmodel"))
    versions = run.provenance().attempts[-1].packages
    pins = (
        f"{name}=={versions[name].partition('+')[0]}\n" for name in _REQUIRED if name in versions
    )
    (folder / "requirements.txt").write_text("".join(pins))


def _signature(manifest: Manifest) -> ModelSignature:
    """The reader checks the inputs' types: MLflow would refuse whole volumes and zoned times."""
    inputs = [ColSpec(AnyType(), each.name, each.required) for each in manifest.inputs]
    outputs = [ColSpec(_TYPES[each.type], each.name, each.required) for each in manifest.outputs]
    params = [
        ParamSpec(name, _OPTION_TYPES[type(value)], value)
        for name, value in manifest.options.items()
    ]
    options = {"params": ParamSchema(params)} if params else {}
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), **options)
