"""`trainshed evaluate`, in this process."""

from uuid import uuid4

from tests.support.training import without_charts
from trainshed.cli.main import run
from trainshed.runs.paths import outputs_folder


def evaluate(source, *words):
    """Returns the new run's folder, or None after a refusal, which must leave nothing."""
    folder = outputs_folder() / "runs" / uuid4().hex
    with without_charts():
        code = run(["evaluate", *map(str, (source, *words)), f"run_dir={folder}"])
    assert (code, folder.exists()) in ((0, True), (2, False))
    return None if code else folder
