"""A run's model as MLflow loads and serves it."""

import json
import shutil
from types import SimpleNamespace

import mlflow
import pytest
from mlflow.pyfunc.scoring_server import invocations

from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import Manifest
from trainshed.tracking.packaging import package


def packaged(run, folder):
    """Without a store, which takes seconds to create."""
    shutil.copytree(run / "model", folder)
    logged = SimpleNamespace(source_run_id="a", model_id="b")
    package(RunDir(run), Manifest.read(folder), logged, folder)
    return mlflow.pyfunc.load_model(str(folder))


def post(served, body, kind="application/json"):
    """As MLflow's server answers it."""
    text = body if isinstance(body, str) else json.dumps(body)
    reply = invocations(text, kind, served, served.metadata.get_input_schema()).response
    return json.loads(reply, parse_constant=pytest.fail)["predictions"]


def post_example(served, folder):
    return post(served, (folder / "serving_input_example.json").read_text())
