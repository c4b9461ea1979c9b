"""A lost or damaged status.json, worked out from the run's other files."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.lock import Lock
from trainshed.runs.metrics import History, read_rows
from trainshed.runs.origin import read_origin
from trainshed.runs.outputs import SWEEP_FILE
from trainshed.runs.status import Parent, Status

# The lines with which a supervisor opens and closes an attempt in train.log.
_OPENING = "--- attempt "
_CLOSING = re.compile(r"^(Stopped|Failed) at step (\d+)(?:\.$|: (.*))", re.MULTILINE)


def rebuild_status(run: RunDir) -> Status:
    """It is also stored, unless the disk refuses or a supervisor is there to write its own."""
    status = _deduce(run)
    with suppress(OSError):
        if lock := Lock.acquire(run.lock_file):
            with lock:
                run.write_status(status := _deduce(run))
    return status


def _deduce(run: RunDir) -> Status:
    config, attempts = run.config(), run.provenance().attempts
    files = (run.config_file, run.provenance_file, run.log, run.metrics)
    written = max(file.stat().st_mtime for file in files if file.exists())
    facts: dict[str, Any] = {
        "model": config.model and config.model.name,
        "attempt": len(attempts),
        "host": attempts[-1].host if attempts else None,
        "heartbeat": datetime.fromtimestamp(written, UTC),
        "mlflow_run_id": _mlflow_run_id(run),
    }
    if origin := read_origin(run):
        facts |= origin.model_dump(exclude={"places"})
    else:
        created = attempts[0].started if attempts else facts["heartbeat"]
        facts |= {"name": config.run_name or run.path.name, "created": created}
        facts |= {"id": _id(run, str(created)), "parent": _parent(run)}
    return Status.model_validate(facts | _progress(run))


def _id(run: RunDir, created: str) -> str:
    """The one that its folds name, or else one that every rebuild arrives at."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(run.fold(0).status_file.read_bytes())["parent"]["id"])
    return hashlib.sha256(created.encode()).hexdigest()[:32]


def _parent(run: RunDir) -> Parent | None:
    with suppress(OSError, ValueError):
        if whole := run.whole():
            return Parent.model_validate(whole.status().model_dump())
        return Parent.model_validate_json(run.path.with_name(SWEEP_FILE).read_bytes())
    return None


def _mlflow_run_id(run: RunDir) -> str | None:
    """From the cursor of the store that was written to last."""
    for file in sorted(run.mirror_state.glob("*.json"), key=lambda file: -file.stat().st_mtime):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if run_id := json.loads(file.read_bytes())["run_id"]:
                return str(run_id)
    return None


def _progress(run: RunDir) -> dict[str, Any]:
    curves = History(row for row, _ in read_rows(run.metrics)).curves
    epochs = curves.get("epoch", {})
    epoch_end = max(epochs, default=0)  # a checkpoint follows each epoch
    facts: dict[str, Any] = {
        "state": "running",  # `notice_loss` finds out whether it is
        "step": max(curves.get("train/loss", ()), default=epoch_end),
        "epoch": int(epochs[epoch_end].value) if epochs else 0,
        "checkpoint_step": epoch_end if run.has_saved_work() else None,
    }
    if run.away():
        return facts
    log = run.log.read_text(errors="replace") if run.log.exists() else ""
    if run.result_file.exists():
        with suppress(UserError):
            training = (run.result() or {}).get("training", {})
            facts["step"] = training.get("steps", facts["step"])
        step = facts["step"]
        facts |= {"state": "finished", "exit_code": 0, "total_steps": step, "checkpoint_step": step}
    elif closing := _CLOSING.search(log.rpartition(_OPENING)[2]):
        facts |= {"state": closing[1].lower(), "step": int(closing[2]), "error": closing[3]}
        if closing[1] == "Stopped" and run.has_saved_work():
            facts["checkpoint_step"] = facts["step"]
    return facts
