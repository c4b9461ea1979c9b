"""The end of a sweep: its review, and the last of it for MLflow."""

from trainshed.errors import UserError
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.sweeps.sweep import Sweep
from trainshed.tracking.mirror import END, MirrorProcess
from trainshed.tracking.store import Cursor, ending

SECONDS_FOR_A_TRIAL = 30  # that the store may take, before the sweep ends without it


def review(sweep: Sweep) -> str:
    """Write the leaderboard and the report, note the winner, and return the text to print."""
    record = sweep.record
    record.winner = record.verdict = None
    if not sweep.settings.model or not any(run.result_file.exists() for run in _runs(sweep)):
        return ""
    from trainshed.sweeps.review import review_sweep  # slow to import

    try:
        reviewed = review_sweep(sweep.folder)
    except UserError as error:
        return f"\nThere is no leaderboard: {error}"
    record.winner, record.verdict = reviewed.winner, reviewed.verdict
    return f"\n{reviewed.text}"


def mirror_the_rest(sweep: Sweep, mirror: MirrorProcess, watcher: Watcher) -> list[str]:
    """Any trial's sync also updates the parent run. Returns what the user should be told."""
    runs = _runs(sweep)
    if watcher.wants_stop and not any(run.has_begun() for run in runs):
        return []  # there is nothing to show, so a stop does not wait for a store
    for run in runs:
        if run == runs[-1] or _is_behind(run):
            mirror.tell(END, run)
    mirror.finish(lambda: watcher.impatient, SECONDS_FOR_A_TRIAL)
    return mirror.news()


def _runs(sweep: Sweep) -> list[RunDir]:
    runs = (RunDir(sweep.folder / trial.folder) for trial in sweep.record.trials)
    return [run for run in runs if run.exists()]


def _is_behind(run: RunDir) -> bool:
    status, cursor = run.status(), Cursor.load(run)
    return (cursor.complete, cursor.run_id) != (ending(status), status.mlflow_run_id)
