"""Whether a name or a description in MLflow came from an earlier attempt, and not from a person.

Runs that have no digests of their tags are asked this once, of the files that were sent with them.
"""

import html
import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import yaml
from mlflow import MlflowClient

from trainshed.runs.directory import LOST, RunDir
from trainshed.tracking.tags import NAME

PRUNED = "Pruned: its validation loss trailed the median of the finished trials."


def run_wrote(client: MlflowClient, run_id: str, run: RunDir, key: str, text: str) -> bool:
    with suppress(ValueError, LookupError, TypeError, yaml.YAMLError):
        if key == NAME:
            named = yaml.safe_load(_artifact(client, run_id, run.config_file.name))["run_name"]
            return text.removeprefix("pruned: ") == (named or run.path.name)
        log = run.log.read_text(errors="replace") if run.log.exists() else ""
        failure = re.search(rf"(?m)^Failed at step \d+: {re.escape(_plain(text))}$", log)
        if failure or _plain(text) in (LOST, PRUNED):
            return True
        return _plain(text) == json.loads(_artifact(client, run_id, "result.json"))["verdict"]
    return False


def sweep_wrote(client: MlflowClient, run_id: str, key: str, text: str) -> bool:
    """A verdict is a paragraph of the report."""
    paragraphs = re.findall(r"<p\b[^>]*>([^<]*)</p>", _artifact(client, run_id, "report.html"))
    return key != NAME and _plain(text) in (html.unescape(each).strip() for each in paragraphs)


def _plain(description: str) -> str:
    """Undoes `facts.literal`."""
    return re.sub(r"\\(.)", r"\1", description)


def _artifact(client: MlflowClient, run_id: str, name: str) -> str:
    if name not in [file.path for file in client.list_artifacts(run_id)]:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        return Path(client.download_artifacts(run_id, name, folder)).read_text(errors="replace")
