"""A user's Lightning project in a folder of its own, with data that has to travel."""

import shutil
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import torch

from tests.support.projects import fill
from tests.support.training import NO_MLFLOW, result, weights, without_charts
from trainshed.cli.main import run
from trainshed.config.overrides import write

TEMPLATE = Path(__file__).parent / "template_project"
TABLE = ["--config-dir", "configs", "model=line", "data=rows", NO_MLFLOW, "epochs=2"]
ROWS = 11  # three batches, and an odd one out for two ranks
HERE = "launcher.in_process=true"


@contextmanager
def working_in_copy(source, folder):
    """Copy a project, and make that the working folder. Its modules are forgotten afterwards."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__"))
    own = {path.stem for path in folder.iterdir()}
    try:
        with chdir(folder), mock.patch.object(sys, "path", [*sys.path]), without_charts():
            yield folder
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            if str(folder.parent) in str(getattr(sys.modules[name], "__file__", "")):
                del sys.modules[name]


@contextmanager
def table_project(folder):
    with working_in_copy(TEMPLATE, folder):
        rows = "".join(f"{row},{row % 3}\n" for row in range(ROWS))
        yield fill(folder, {"data/train/rows.csv": rows})


def train(folder, *words, project=TABLE):
    """The exit code. Add `HERE`, `*sshd.words()` or another launcher."""
    return run(["train", *project, f"run_dir={write(folder)}", *words])


def signal_at(step, name):
    keys = {"_target_": "src.parts.Signal", "step": step, "name": name}
    return [f"callbacks.signal.{key}={value}" for key, value in keys.items()]


def assert_same_training(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), rtol=0, atol=0)
    assert result(folder)["metrics"] == result(reference)["metrics"]
