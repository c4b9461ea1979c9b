"""What a sweep leaves behind."""

import json

from tests.support.mlflow import mirrored
from tests.support.training import status


def trials(folder):
    found = (status(path.parent) | {"dir": path.parent} for path in folder.glob("*/status.json"))
    return {each["name"]: each for each in found}


def states(folder):
    return sorted(each["state"] for each in trials(folder).values())


def record(folder):
    return json.loads((folder / "sweep.json").read_text())


def family():
    """MLflow's one parent run, and the runs nested in it."""
    runs = mirrored()
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run for run in runs if run is not parent]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    return parent, children
