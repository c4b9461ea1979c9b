"""A finished run's model folder as an MLflow model. pyfunc.py is what opens it again."""

import platform
import shutil
import tempfile
from pathlib import Path

from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from trainshed.config.schema import ModulePart
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.runs.paths import short_digest
from trainshed.tracking.client import DIGEST_TAG, MirroredRun

NAME = "model"
PROBLEM_TAG = "trainshed.model_not_logged"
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


def send_model(mirrored: MirroredRun) -> None:
    """Each step asks the store whether it is done, so the next sync completes a killed one."""
    run, cursor = mirrored.run, mirrored.cursor
    if mirrored.status.state != "finished" or not (run.model / MANIFEST).is_file():
        return
    digest = short_digest((run.model / MANIFEST).read_bytes())
    if cursor.files.get(NAME) == digest:
        return
    try:
        manifest = Manifest.read(run.model)
        files = {file: manifest.content(run.model, name) for name, file in manifest.files.items()}
    except UserError as error:  # no later sync would do better
        mirrored.client.set_tag(mirrored.id, PROBLEM_TAG, str(error)[:500])
        return
    # With this digest in the tag it has been logged, and a person may have deleted it since.
    if mirrored.stored.data.tags.get(DIGEST_TAG) != digest:
        _log(mirrored, manifest, files, digest)
    cursor.files[NAME] = digest
    cursor.save(run)


def _log(mirrored: MirroredRun, manifest: Manifest, files: dict[str, bytes], digest: str) -> None:
    client, logged = mirrored.client, _find_or_create(mirrored, digest)
    if logged.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory() as folder:
            _package(mirrored.run, manifest, files, logged, Path(folder))
            client.log_model_artifacts(logged.model_id, folder)
        client.finalize_logged_model(logged.model_id, "READY")
    outputs = client.get_run(mirrored.id).outputs
    if not outputs or logged.model_id not in [each.model_id for each in outputs.model_outputs]:
        client.log_outputs(mirrored.id, [LoggedModelOutput(logged.model_id, mirrored.status.step)])
    client.set_tag(mirrored.id, DIGEST_TAG, digest)


def _find_or_create(mirrored: MirroredRun, digest: str) -> LoggedModel:
    """`runs:/ID/model` means the run's newest model, so only that one can serve."""
    client, experiment = mirrored.client, mirrored.stored.info.experiment_id
    newest = client.search_logged_models(
        [experiment],
        f"source_run_id = '{mirrored.id}' AND name = '{NAME}'",
        max_results=1,
        order_by=[{"field_name": "creation_time", "ascending": False}],
    )
    if newest and newest[0].tags.get(DIGEST_TAG) == digest:
        return newest[0]
    tags, kind = {DIGEST_TAG: digest}, mirrored.status.model
    return client.create_logged_model(experiment, NAME, mirrored.id, tags, model_type=kind)


def _package(
    run: RunDir, manifest: Manifest, files: dict[str, bytes], logged: LoggedModel, folder: Path
) -> None:
    config = run.config()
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
        config={"python_path": config.python_path},
    )
    model.save(str(folder / "MLmodel"))
    versions = run.provenance().attempts[-1].packages
    is_module = isinstance(config.model, ModulePart)
    required = (*_REQUIRED, "lightning") if is_module else _REQUIRED
    pins = (f"{k}=={versions[k].partition('+')[0]}\n" for k in required if k in versions)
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
    if not inputs:  # a LightningModule takes arrays, dicts and frames; a schema allows one kind
        return ModelSignature(**options)
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), **options)
