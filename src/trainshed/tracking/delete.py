"""Delete in MLflow what was deleted here. A registered model is never touched."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

# First, since it sets the variables that MLflow reads as it is imported.
from trainshed.tracking.client import ATTEMPTS_TAG, ID_TAG, PARENT_TAG, is_deleted, run_or_none

# isort: split
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trainshed.tracking.deletions import Deletion, unsent_deletions


def send_deletions(client: MlflowClient) -> None:
    """The runs go to MLflow's deleted runs, from which a person can still restore them."""
    if not (unsent := unsent_deletions()):
        return
    versions = _all_versions(client)
    for file, deletion in unsent.items():
        if deletion.sweep:
            _delete_sweep(client, deletion.sweep)
        else:
            _delete_run(client, deletion, versions)
        file.unlink(missing_ok=True)


def registered_from(client: MlflowClient, run_ids: list[str]) -> list[str]:
    """The model versions that came from these runs, as URIs."""
    runs = [run for each in run_ids if (run := run_or_none(client, each))]
    versions = _all_versions(client) or []
    return [f"models:/{v.name}/{v.version}" for run in runs for v in _versions_of(run, versions)]


def _all_versions(client: MlflowClient) -> list[ModelVersion] | None:
    """None for a registry that may not be listed. Any model may then be registered."""
    with suppress(MlflowException):
        return list(_all_pages(client.search_model_versions))
    return None


def _delete_run(
    client: MlflowClient, deletion: Deletion, versions: list[ModelVersion] | None
) -> None:
    stored = run_or_none(client, deletion.run_id)
    if not stored or len(stored.data.tags.get(ATTEMPTS_TAG, "").split()) > deletion.attempts:
        return
    if versions is not None and not _versions_of(stored, versions):  # they read its models' files
        own = f"source_run_id = '{stored.info.run_id}'"
        with suppress(MlflowException):  # servers before MLflow 3 have no logged models
            for model in client.search_logged_models([stored.info.experiment_id], own):
                client.delete_logged_model(model.model_id)
    if not is_deleted(stored):
        client.delete_run(stored.info.run_id)


def _delete_sweep(client: MlflowClient, identifier: str) -> None:
    """Not while other runs are nested in it, such as those of a copy."""
    experiments = [each.experiment_id for each in _all_pages(client.search_experiments)]
    for parent in client.search_runs(experiments, f"tags.`{ID_TAG}` = '{identifier}'"):
        nested = f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'"
        if not client.search_runs([parent.info.experiment_id], nested, max_results=1):
            client.delete_run(parent.info.run_id)


def _versions_of(stored: Run, versions: list[ModelVersion]) -> list[ModelVersion]:
    outputs = stored.outputs.model_outputs if stored.outputs else []
    ids = [stored.info.run_id, *(each.model_id for each in outputs)]
    return [v for v in versions if any(each in f"{v.run_id} {v.source}" for each in ids)]


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    token = None
    while True:
        page = search(max_results=1000, page_token=token)
        yield from page
        if not (token := page.token):
            return
