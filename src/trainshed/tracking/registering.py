"""`trainshed register`: bring the store up to date with a run, and add its model as a version."""

# First, since it sets the variables that MLflow reads as it is imported.
from trainshed.tracking.client import MirroredRun, connect

# isort: split
from filelock import FileLock

from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.tracking.copies import original_of
from trainshed.tracking.model import PROBLEM_TAG, current_model, send_model
from trainshed.tracking.registry import add_version, reaching_the_store
from trainshed.tracking.store import Cursor
from trainshed.tracking.sync import sync


def sync_and_register(run: RunDir, name: str, alias: str | None) -> tuple[str, bool]:
    """Returns the model's version in the registry, and whether that is new."""
    with reaching_the_store():
        if not (run_id := sync(client := connect(), run)):
            raise UserError(_why_not_sent(run))
        with FileLock(run.mirror_state / "lock"):
            stored = client.get_run(run_id)
            if not current_model(client, stored, run):  # it was deleted, and is now asked for
                mirrored = MirroredRun(client, run, run.status(), stored, Cursor.load(run))
                send_model(mirrored, again=True)
        if not (logged := current_model(client, stored, run)):
            problem = client.get_run(run_id).data.tags.get(PROBLEM_TAG)
            raise UserError(problem or f"{run.shown} is training again. Repeat this when it ends.")
        version, is_new = add_version(client, logged, name, alias)
    return version.version, is_new


def _why_not_sent(run: RunDir) -> str:
    if Cursor.load(run).deleted:
        return (
            f"{run.shown} is deleted in MLflow. Restore it there, or if it is gone for good: "
            f"{run.command('sync --resend')}"
        )
    where = f", {original.shown}" if (original := original_of(run)) else ""
    return f"{run.shown} is a copy. Register its original{where}."
