"""What makes a model folder an MLflow model: its signature, its example and its environment."""

import platform
import shutil
from pathlib import Path

from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema

from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.tracking import environment
from trainshed.tracking.example import write_example
from trainshed.tracking.requests import WARNING

LOADER = "trainshed.tracking.pyfunc"  # stored in every model, so it must not move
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


def package(run: RunDir, manifest: Manifest, logged: LoggedModel, folder: Path) -> None:
    """All but the wheel and the files that the manifest lists."""
    shutil.copyfile(run.model / MANIFEST, folder / MANIFEST)
    environment.write_environment(manifest, folder)
    model = Model(
        run_id=logged.source_run_id,
        model_id=logged.model_id,
        signature=_signature(manifest),
        saved_input_example_info=write_example(manifest, run.model, folder),
    )
    model.add_flavor(
        "python_function",
        loader_module=LOADER,
        python_version=platform.python_version(),
        env=environment.FILES,
        config={"python_path": run.config().python_path},
    )
    model.save(str(folder / "MLmodel"))


def _signature(manifest: Manifest) -> ModelSignature:
    """Without inputs: MLflow would drop every column that has a vendor's name for it."""
    outputs = [ColSpec(_TYPES[each.type], each.name, each.required) for each in manifest.outputs]
    params = [
        ParamSpec(name, _OPTION_TYPES[type(value)], value)
        for name, value in manifest.options.items()
    ]
    options = {"params": ParamSchema(params)} if params else {}
    if not outputs:  # a LightningModule gives arrays, dicts or frames
        return ModelSignature(**options)
    warning = ColSpec(DataType.string, WARNING, required=False)
    return ModelSignature(outputs=Schema([*outputs, warning]), **options)
