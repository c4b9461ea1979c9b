"""`trainshed.load`. MLflow is imported only for a model in its registry."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from trainshed.contract.saved_model import PathLike, SavedModel
from trainshed.errors import UserError
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.runs.processes import setting_variables
from trainshed.tracking.store import mlflow_environment
from trainshed.workloads import loading


def load(run: PathLike, *, python_path: Sequence[PathLike] | None = None) -> SavedModel:
    """Open the model of a finished run, a model folder, or a version in MLflow's registry.

    >>> load("outputs/runs/first").predict("bars.csv", newest=True)
    >>> load("models:/forecaster@champion").predict("bars.csv")

    `python_path` names the folders of your own network or feature functions. A run knows them
    already; a model folder or a registered model that needs such code is refused without it.
    """
    if not is_registered(run):
        return loading.load(run, python_path=python_path)
    with ExitStack() as cleanup:
        download = Path(tempfile.mkdtemp(prefix="trainshed-"))
        cleanup.callback(shutil.rmtree, download, ignore_errors=True)
        model = loading.load(_fetch(str(run), download), python_path=python_path)
        weakref.finalize(model, cleanup.pop_all().close)  # it may read its files later
    return model


def manifest_of(model: str) -> Manifest:
    """Of a model folder or a registered model. None of its code is imported."""
    if not is_registered(model):
        return Manifest.read(Path(model).expanduser())
    with tempfile.TemporaryDirectory(prefix="trainshed-") as download:
        return Manifest.read(_fetch(model, Path(download)))


def is_registered(run: PathLike) -> bool:
    return str(run).startswith("models:")


def _fetch(uri: str, download: Path) -> Path:
    with setting_variables(mlflow_environment()):  # the caller's program keeps its own
        from trainshed.tracking.registry import fetch

        folder = fetch(uri, download)
    if not (folder / MANIFEST).is_file():
        raise UserError(
            f"{uri} has no {MANIFEST}. Its files are gone, or trainshed did not train it: "
            "open such a model with mlflow.pyfunc.load_model."
        )
    return folder
