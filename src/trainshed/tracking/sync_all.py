"""`trainshed sync`: bring the store up to date with many runs."""

from collections.abc import Iterator

from trainshed.errors import RunError, UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import index_run, known_runs, readable_runs
from trainshed.tracking.client import connect, reason
from trainshed.tracking.cursor import Cursor
from trainshed.tracking.store import shown_store
from trainshed.tracking.sync import sync


def sync_all(chosen: list[RunDir], *, resend: bool = False) -> Iterator[str]:
    """Yields lines for the user. With no run chosen: all but those with `mlflow.enabled=false`."""
    done, deleted, copies, problems = 0, 0, [], []
    try:
        client = connect()
        client.search_experiments(max_results=1)
    except Exception as error:
        raise RunError(
            f"MLflow at {shown_store()} cannot be reached ({reason(error)}). Nothing is lost: "
            "check MLFLOW_TRACKING_URI, and repeat this when the store is back."
        ) from None
    folds = [RunDir(path) for run in chosen for path in sorted(run.folds.glob("*"))]
    known = readable_runs()
    for run in chosen + folds or known_runs():
        try:
            if chosen or run.config().mlflow.enabled:
                if sync(client, run, resend=resend, known=known):
                    index_run(run)
                    done += 1
                elif Cursor.load(run).deleted:
                    deleted += 1
                else:
                    copies.append(run)
        except UserError as error:
            problems.append(str(error))
        except Exception as error:
            problems.append(f"{run.shown} was not sent: {reason(error)}")
    yield f"MLflow at {shown_store()} is up to date with {done} run{'s' * (done != 1)}."
    if deleted:
        yield (
            f"{deleted} run{'s' * (deleted != 1)} that it once had stay{'s' * (deleted == 1)} "
            "deleted. Restore a run in MLflow; if it is gone from there too, add --resend."
        )
    if copies:
        names = ", ".join([run.shown for run in copies[:3]] + ["..."] * (len(copies) > 3))
        yield f"A copy of a run is sent once you continue it. Left out ({len(copies)}): {names}"
    if problems:
        raise RunError("\n".join(problems))
