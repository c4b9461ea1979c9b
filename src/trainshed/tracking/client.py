"""Opening the store, and creating what several runs share in it."""

import os
import re
from urllib.parse import quote

from trainshed.config.secrets import scrubber
from trainshed.tracking.relocation import relocate_store
from trainshed.tracking.store import (
    ARTIFACTS,
    SQLITE,
    environment,
    one_at_a_time,
    sqlite_file,
    store_uri,
)

os.environ.update(environment())  # MLflow reads some of them when it is imported

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

ID_TAG = "trainshed.id"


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
    relocate_store()
    return MlflowClient(store_uri())


def ensure_experiment(client: MlflowClient, name: str) -> str:
    """Call it inside `one_at_a_time`. A deleted experiment keeps its name and takes no runs."""
    free, number = name, 1
    while found := client.get_experiment_by_name(free):
        if found.lifecycle_stage == "active":
            return found.experiment_id
        number += 1
        free = f"{name} ({number})"
    file = sqlite_file()
    artifacts = file.with_name(ARTIFACTS).as_uri() if file else None
    # Without the tag, the UI opens its view for language-model traces.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(free, artifacts, tags)


def run_or_none(client: MlflowClient, run_id: str | None) -> Run | None:
    try:
        return client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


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
