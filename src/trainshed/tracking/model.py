"""A finished run's model folder as an MLflow model. pyfunc.py is what opens it again.

It is logged under a name that tells it from others. MLflow finds `runs:/ID/model` only among the
run's artifacts or as a logged model named `model`, so the newest is among those artifacts too.
"""

import platform
import re
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from trainshed.config.schema import ModulePart
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.runs.paths import short_digest
from trainshed.tracking.best import send_scores
from trainshed.tracking.client import DIGEST_TAG, MirroredRun
from trainshed.tracking.database import repoint_versions
from trainshed.tracking.store import path_of, sqlite_file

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
        files = {file: manifest.content(run.model, name) for name, file in manifest.files.items()}
    except UserError as error:  # no later sync would do better
        mirrored.client.set_tag(mirrored.id, PROBLEM_TAG, str(error)[:500])
        return
    # With this digest in the tag it has been logged, and a person may have deleted it since.
    if again or mirrored.stored.data.tags.get(DIGEST_TAG) != digest:
        _log(mirrored, manifest, files, digest)
    cursor.files[NAME] = digest
    cursor.save(run)


def _log(mirrored: MirroredRun, manifest: Manifest, files: dict[str, bytes], digest: str) -> None:
    client = mirrored.client
    stored = client.get_run(mirrored.id)  # with what this sync has sent
    logged = _find_or_create(mirrored, stored, digest)
    if logged.status != LoggedModelStatus.READY:
        with tempfile.TemporaryDirectory() as folder:
            _package(mirrored.run, manifest, files, logged, Path(folder))
            _upload(mirrored, Path(folder), logged)
        datasets = stored.inputs.dataset_inputs if stored.inputs else []
        send_scores(mirrored, logged.model_id, datasets[0].dataset if datasets else None)
        client.finalize_logged_model(logged.model_id, "READY")
    outputs = stored.outputs
    if not outputs or logged.model_id not in [each.model_id for each in outputs.model_outputs]:
        client.log_outputs(mirrored.id, [LoggedModelOutput(logged.model_id, mirrored.status.step)])
    client.set_tag(mirrored.id, DIGEST_TAG, digest)


def _upload(mirrored: MirroredRun, folder: Path, logged: LoggedModel) -> None:
    mirrored.client.log_model_artifacts(logged.model_id, str(folder))
    places = logged.artifact_location, _in_artifacts(mirrored.stored)
    if logged.name == NAME:
        return
    if all(place.startswith("file:///") for place in places):
        _replace_by_links(*map(path_of, places))
    else:
        mirrored.client.log_artifacts(mirrored.id, str(folder), NAME)


def _replace_by_links(source: Path, target: Path) -> None:
    """So that a local store holds the weights once."""
    if target.exists():
        shutil.rmtree(target)
    target.mkdir(parents=True)
    for file in source.iterdir():
        try:
            (target / file.name).hardlink_to(file)
        except OSError:  # not every file system has them
            shutil.copyfile(file, target / file.name)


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
