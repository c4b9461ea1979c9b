"""A user's own Lightning project, and how the tests train it. modules.py knows nothing of us."""

from pathlib import Path

from tests.support.training import HERE, ROOT, without_charts
from trainshed.cli.main import run
from trainshed.config.overrides import write

MODULES = f"{__name__}.modules"
PROJECT = ["--config-dir", str(Path(__file__).parent / "conf"), f"python_path=[{ROOT}]"]
CLASSIFIER = [*PROJECT, "model=classifier", "data=blobs"]


def train(folder, *words, project=CLASSIFIER):
    """Six batches an epoch, in this process. Returns the exit code."""
    with without_charts():
        return run(["train", *project, *HERE, "epochs=3", f"run_dir={write(folder)}", *words])


def hook(name, **settings):
    """The words that add one of modules.py's callbacks."""
    words = [f"callbacks.{name}._target_={MODULES}.{name}"]
    return words + [f"callbacks.{name}.{key}={write(value)}" for key, value in settings.items()]
