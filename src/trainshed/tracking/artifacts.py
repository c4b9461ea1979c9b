"""The files of a run that MLflow gets. Checkpoints stay in the run directory."""

import hashlib
import tempfile
import time
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient

from trainshed.runs.directory import RunDir
from trainshed.runs.status import Status
from trainshed.tracking.cursor import Cursor, ending
from trainshed.tracking.model import send_model

INTERIM_SECONDS = 30
TRIAL_INTERIM_SECONDS = 300  # side by side, trials leave no core idle for drawing


def send_artifacts(client: MlflowClient, run: RunDir, cursor: Cursor, status: Status) -> None:
    assert cursor.run_id
    files = [run.config_file, run.provenance_file, run.training_log]
    if not status.active:
        files += [run.log, run.result_file, run.report, run.predictions, run.backtest, run.skipped]
        files += run.plots.glob("*.png")
    for file in filter(Path.is_file, files):
        name = PurePosixPath(file.relative_to(run.path))
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:16]
        if cursor.files.get(str(name)) != digest:
            client.log_artifact(cursor.run_id, str(file), name.parent.name or None)
            cursor.files[str(name)] = digest
            cursor.save(run)
    send_model(client, run, cursor, status)
    if status.model and not run.report.exists():
        _send_interim_report(client, run, cursor, status)


def _send_interim_report(client: MlflowClient, run: RunDir, cursor: Cursor, status: Status) -> None:
    """The learning curves so far. Drawn here and seldom, so that they cost training nothing."""
    every = TRIAL_INTERIM_SECONDS if status.parent else INTERIM_SECONDS
    period = int((time.time() - status.created.timestamp()) / every)
    if status.parent and status.active and not period:
        return
    version = ending(status) or f"interim {period}"
    if cursor.files.get(run.report.name) != version:
        from trainshed.report.page import render

        assert cursor.run_id
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, run.report.name)
            page.write_text(render(run, None).html, encoding="utf-8")
            client.log_artifact(cursor.run_id, str(page))
        cursor.files[run.report.name] = version
