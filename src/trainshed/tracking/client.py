"""Opening the store, and creating what several runs share in it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from filelock import FileLock

from trainshed.config.secrets import scrubber
from trainshed.runs.outputs import outputs_folder
from trainshed.tracking.store import SQLITE, environment, sqlite_file, store_uri

os.environ.update(environment())  # MLflow reads some of them when it is imported

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

ID_TAG = "trainshed.id"


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Processes that create a store, an experiment or a parent run together would spoil it."""
    file = sqlite_file()
    folder = file.parent if file else outputs_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".mlflow.lock"):
        yield


def ensure_store() -> None:
    """Build a new SQLite store under another name, so that a kill leaves no half of one."""
    if (file := sqlite_file()) is None:
        return
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401  # slow, so not left to a sync

    if file.exists():
        return
    with one_at_a_time():
        if not file.exists():
            partial = file.with_name(f".{file.name}.partial")
            for leftover in (partial, partial.with_name(f"{partial.name}-journal")):
                leftover.unlink(missing_ok=True)
            MlflowClient(SQLITE + quote(str(partial))).search_experiments(max_results=1)
            partial.replace(file)


def connect() -> MlflowClient:
    ensure_store()
    return MlflowClient(store_uri())


def experiment_id(client: MlflowClient, name: str) -> str:
    """Call it inside `one_at_a_time`."""
    if found := client.get_experiment_by_name(name):
        return found.experiment_id
    file = sqlite_file()
    artifacts = (file.parent / "mlartifacts").as_uri() if file else None
    # Without the tag, the UI opens its view for language-model traces.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, artifacts, tags)


def find_by_id(client: MlflowClient, experiment: str, identifier: str) -> Run | None:
    """The store's run for one of our runs or sweeps, even if the user has deleted it."""
    if not identifier.isalnum():
        raise ValueError(f"status.json holds an id that trainshed did not write: {identifier!r}")
    found = client.search_runs([experiment], f"tags.`{ID_TAG}` = '{identifier}'", ViewType.ALL, 1)
    return found[0] if found else None


def reason(error: Exception) -> str:
    """A store's error in a few words. MLflow's own repeat the URL and the SQL."""
    text = " ".join(scrubber()(str(error)).split())
    if cause := re.search(
        r"Connection (refused|reset|aborted|broken)|timed out|Name or service not known", text
    ):
        return cause[0].lower()
    return text.partition(" [SQL")[0][:300] or type(error).__name__
