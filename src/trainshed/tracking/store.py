"""Which MLflow store is in use. Importing this module does not import MLflow."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote, unquote

from trainshed.config.secrets import URL_SECRET
from trainshed.runs.outputs import outputs_folder

SQLITE = "sqlite:///"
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


def sqlite_file() -> Path | None:
    if not (uri := store_uri()).startswith(SQLITE):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).absolute()


def shown_store() -> str:
    return str(sqlite_file() or URL_SECRET.sub("***", store_uri()))


def store_key() -> str:
    """Names the store in a run directory without revealing a path or a password."""
    return hashlib.sha256(shown_store().rstrip("/").encode()).hexdigest()[:16]
