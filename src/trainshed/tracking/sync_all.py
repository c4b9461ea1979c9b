"""`trainshed sync`: bring the store up to date with many runs."""

from collections.abc import Iterator

from trainshed.config.errors import RunError, UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import known_runs, remember
from trainshed.tracking.client import connect, reason
from trainshed.tracking.store import shown_store
from trainshed.tracking.sync import sync


def sync_all(chosen: list[RunDir]) -> Iterator[str]:
    """Yields lines for the user. With no run chosen: all but those with `mlflow.enabled=false`."""
    done, problems = 0, []
    try:
        client = connect()
        client.search_experiments(max_results=1)
    except Exception as error:
        raise RunError(
            f"MLflow at {shown_store()} cannot be reached ({reason(error)}). Nothing is lost: "
            "check MLFLOW_TRACKING_URI, and repeat this when the store is back."
        ) from None
    folds = [RunDir(path) for run in chosen for path in sorted(run.folds.glob("*"))]
    for run in chosen + folds or known_runs():
        try:
            if chosen or run.config().mlflow.enabled:
                sync(client, run)
                remember(run)
                done += 1
        except UserError as error:
            problems.append(str(error))
        except Exception as error:
            problems.append(f"{run.shown} was not sent: {reason(error)}")
    yield f"MLflow at {shown_store()} is up to date with {done} run{'s' * (done != 1)}."
    if problems:
        raise RunError("\n".join(problems))
