"""MLflow's model registry: a run's model goes in as a version, and comes out by its URI."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# First, since it sets the variables that MLflow reads as it is imported.
from trainshed.tracking.client import DIGEST_TAG, connect, describe_error, is_deleted, run_or_none

# isort: split
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from trainshed.config.labels import name_and_alias
from trainshed.errors import RunError, UserError, suggest
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import forecaster_of, require_same_trading
from trainshed.runs.processes import setting_variables
from trainshed.tracking.model import current_model
from trainshed.tracking.store import (
    Cursor,
    path_of,
    shown_store,
    sqlite_file,
    store_lock,
    store_uri,
)

REGISTERED_TAG = "trainshed.registered"  # on a logged model: the `mlflow.register` that was done
_VERSIONS_TAG = "mlflow.modelVersions"  # from which the UI links a logged model to its versions
_URI = re.compile(r"models:/(?P<name>[^/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}|latest))/?")


@contextmanager
def reaching_the_store() -> Iterator[None]:
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        raise RunError(
            f"MLflow at {shown_store()} failed ({describe_error(error)}). "
            "Check MLFLOW_TRACKING_URI, and repeat this when the store is back."
        ) from None


def register_once(client: MlflowClient, run: RunDir) -> None:
    """`mlflow.register`. A version that a person deletes, or an alias that they move, stays so."""
    if not (wanted := run.config().mlflow.registration):
        return
    named, run = run, forecaster_of(run)  # a sweep's winner may be a backtest
    require_same_trading(named, run)
    stored = run_or_none(client, Cursor.load(run).run_id)
    logged = current_model(client, stored, run) if stored and not is_deleted(stored) else None
    if logged and logged.tags.get(REGISTERED_TAG) != wanted:
        add_version(client, logged, *name_and_alias(wanted))
        client.set_logged_model_tags(logged.model_id, {REGISTERED_TAG: wanted})


def add_version(
    client: MlflowClient, logged: LoggedModel, name: str, alias: str | None
) -> tuple[ModelVersion, bool]:
    """Returns the version that holds these weights, and whether it is new."""
    source, digest = f"models:/{logged.model_id}", logged.tags[DIGEST_TAG]
    with store_lock():
        versions = client.search_model_versions(f"run_id = '{logged.source_run_id}'")
        same = (v for v in versions if v.source == source or v.tags.get(DIGEST_TAG) == digest)
        known = next((version for version in same if version.name == name), None)
        version = known or _create_version(client, logged, name)
    links = json.loads(client.get_logged_model(logged.model_id).tags.get(_VERSIONS_TAG, "[]"))
    if (name, str(version.version)) not in [(each["name"], str(each["version"])) for each in links]:
        links.append({"name": name, "version": version.version})
        client.set_logged_model_tags(logged.model_id, {_VERSIONS_TAG: json.dumps(links)})
    if alias:
        client.set_registered_model_alias(name, alias, version.version)
    return version, not known


def _create_version(client: MlflowClient, logged: LoggedModel, name: str) -> ModelVersion:
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if not error.error_code.endswith("ALREADY_EXISTS"):
            raise
    with setting_variables({"MLFLOW_TRACKING_URI": store_uri()}):  # it opens a client of its own
        return client.create_model_version(
            name,
            f"models:/{logged.model_id}",
            logged.source_run_id,
            {DIGEST_TAG: logged.tags[DIGEST_TAG]},
            model_id=logged.model_id,
        )


def fetch(uri: str, empty: Path) -> Path:
    """The folder of a version: the store's own if it is local, or else a copy in `empty`."""
    if not (parts := _URI.fullmatch(uri)):
        raise UserError(f"{uri} names no version. Use models:/NAME@ALIAS or models:/NAME/VERSION.")
    if (file := sqlite_file()) and not file.exists():
        raise UserError(
            f"There is no MLflow store at {file}. Set TRAINSHED_OUTPUTS or MLFLOW_TRACKING_URI."
        )
    with reaching_the_store():
        client = connect()
        version = _find_version(client, parts["name"], parts["alias"], parts["version"])
        place = client.get_model_version_download_uri(parts["name"], version)
        if place.startswith(("file:///", "/")):
            return Path(place) if place.startswith("/") else path_of(place)
        return Path(download_artifacts(place, dst_path=str(empty), tracking_uri=store_uri()))


def _find_version(client: MlflowClient, name: str, alias: str | None, number: str | None) -> str:
    try:
        model = client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        hint = suggest(name, [each.name for each in client.search_registered_models()])
        raise UserError(
            f"MLflow at {shown_store()} has no registered model {name}. "
            f"{hint or '`trainshed register RUN NAME` adds one.'}"
        ) from None
    latest = max((int(version.version) for version in model.latest_versions), default=0)
    wanted = model.aliases.get(alias) if alias else latest if number == "latest" else number
    if wanted and _has_version(client, name, str(wanted)):
        return str(wanted)
    others = [f"models:/{name}@{each}" for each in model.aliases]
    others += [f"models:/{name}/{latest}"] if latest else []
    advice = f"Use {' or '.join(others)}." if others else "`trainshed register` adds one."
    raise UserError(f"{name} has no {f'alias {alias}' if alias else f'version {number}'}. {advice}")


def _has_version(client: MlflowClient, name: str, number: str) -> bool:
    try:
        client.get_model_version(name, number)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False
    return True
