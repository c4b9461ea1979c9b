"""Which MLflow store is in use. Importing this module does not import MLflow."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from trainshed.config.secret_patterns import URL_SECRET
from trainshed.runs.paths import outputs_folder

SQLITE = "sqlite:///"
ARTIFACTS = "mlartifacts"  # the folder beside a SQLite store
# A server that is down would otherwise block one call for eight minutes.
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def environment() -> dict[str, str]:
    """For a process that imports MLflow. The user's own values win."""
    return {name: os.environ.get(name, value) for name, value in ENVIRONMENT.items()}


def store_uri() -> str:
    default = SQLITE + quote(str(outputs_folder() / "mlflow.db"))
    return os.environ.get("MLFLOW_TRACKING_URI") or default


def is_default_store() -> bool:
    return sqlite_file() == outputs_folder() / "mlflow.db"


def sqlite_file() -> Path | None:
    if not (uri := store_uri()).startswith(SQLITE):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).absolute()


def shown_store() -> str:
    return str(sqlite_file() or URL_SECRET.sub("***", store_uri()))


def store_key() -> str:
    return key_of(shown_store())


def key_of(store: str) -> str:
    """Names a store in a run directory without revealing a path or a password."""
    return hashlib.sha256(os.fsencode(store.rstrip("/"))).hexdigest()[:16]


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Processes that create a store, an experiment or a parent run together would spoil it."""
    from filelock import FileLock  # slow, and most commands take no lock

    file = sqlite_file()
    folder = file.parent if file else outputs_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".mlflow.lock"):
        yield
