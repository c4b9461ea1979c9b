"""What is known of a run without its status.json.

.origin says which run a folder holds, who started it and where it last trained, which also tells a
run from its copies. The rest of a lost or damaged status is worked out from the run's other files.
"""

import getpass
import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from trainshed.errors import UserError
from trainshed.files.atomic import write_json
from trainshed.runs.metrics import History, read_rows
from trainshed.runs.paths import outputs_folder, short_digest
from trainshed.runs.status import Lock, Parent, Status
from trainshed.runs.sweep_record import read_record

if TYPE_CHECKING:
    from trainshed.runs.directory import RunDir

# The lines with which a supervisor opens and closes an attempt in train.log.
_OPENING = "--- attempt "
_CLOSING = re.compile(r"^(Stopped|Failed) at step (\d+)(?:\.$|: (.*))", re.MULTILINE)


class Start(BaseModel):
    """On the machine where the command was typed, wherever the run then trains."""

    command: str | None = None
    user: str | None = None


class Origin(BaseModel):
    id: str
    name: str
    created: datetime
    parent: Parent | None
    places: tuple[str, str]
    first: Start = Start()
    last: Start = Start()


def read_origin(run: "RunDir") -> Origin | None:
    with suppress(OSError, ValueError):
        return Origin.model_validate_json(run.origin_file.read_bytes())
    return None


def write_origin(run: "RunDir", status: Status) -> None:
    former, start = read_origin(run), _this_start(run)
    first = former.first if former else Start() if run.has_begun() else start
    last = former.last if former and not start.command else start
    origin = Origin(**status.model_dump(), places=places_of(run), first=first, last=last)
    write_json(run.origin_file, origin.model_dump(mode="json"))


def _this_start(run: "RunDir") -> Start:
    from trainshed.config.command import noted_command  # which imports Hydra

    # No file holds the run's own path, since a run may move.
    own_path = rf"(?<![\w.-]){re.escape(str(run.path))}(?![\w.-])"
    start = Start(command=re.sub(own_path, "RUN", noted_command() or "") or None)
    with suppress(KeyError, OSError):  # a container's user may have no name
        start.user = getpass.getuser()
    return start


def places_of(run: "RunDir") -> tuple[str, str]:
    """Digests of its path, and of its path from the outputs folder, which may move as a whole."""
    path = run.path.resolve()
    return short_digest(path), short_digest(os.path.relpath(path, outputs_folder().resolve()))


def rebuild_status(run: "RunDir") -> Status:
    """It is also stored, unless the disk refuses or a supervisor is there to write its own."""
    status = _deduce(run)
    with suppress(OSError):
        if lock := Lock.acquire(run.lock_file):
            with lock:
                run.write_status(status := _deduce(run))
    return status


def _deduce(run: "RunDir") -> Status:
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
        facts |= origin.model_dump(exclude={"places", "first", "last"})
    else:
        created = attempts[0].started if attempts else facts["heartbeat"]
        facts |= {"name": config.run_name or run.path.name, "created": created}
        facts |= {"id": _id(run, str(created)), "parent": _parent(run)}
    return Status.model_validate(facts | _progress(run))


def _id(run: "RunDir", created: str) -> str:
    """The one that its folds name, or else one that every rebuild arrives at."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(run.fold(0).status_file.read_bytes())["parent"]["id"])
    return short_digest(created, 32)


def _parent(run: "RunDir") -> Parent | None:
    with suppress(OSError, ValueError):
        parent = whole.status() if (whole := run.parent_run()) else read_record(run.path.parent)
        return Parent(id=parent.id, name=parent.name)
    return None


def _mlflow_run_id(run: "RunDir") -> str | None:
    """From the cursor of the store that was written to last."""
    for file in sorted(run.mirror_state.glob("*.json"), key=lambda file: -file.stat().st_mtime):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if run_id := json.loads(file.read_bytes())["run_id"]:
                return str(run_id)
    return None


def _progress(run: "RunDir") -> dict[str, Any]:
    curves = History(row for row, _ in read_rows(run.metrics)).curves
    epochs = curves.get("epoch", {})
    epoch_end = max(epochs, default=0)  # a checkpoint follows each epoch
    facts: dict[str, Any] = {
        "state": "running",  # `current_status` finds out whether it is
        "step": max(
            curves.get("train/loss") or curves.get("train/step_loss", {}), default=epoch_end
        ),
        "epoch": int(epochs[epoch_end].value) if epochs else 0,
        "checkpoint_step": epoch_end if run.has_saved_work() else None,
    }
    if run.remote():
        return facts
    log = run.log.read_text(errors="replace") if run.log.exists() else ""
    if run.result_file.exists():
        with suppress(UserError):
            training = (run.result() or {}).get("training") or {}
            facts["step"] = training.get("steps", facts["step"])
        step = facts["step"]
        facts |= {"state": "finished", "exit_code": 0, "total_steps": step or None}
        facts["checkpoint_step"] = step or None
    elif closing := _CLOSING.search(log.rpartition(_OPENING)[2]):
        facts |= {"state": closing[1].lower(), "step": int(closing[2]), "error": closing[3]}
        if closing[1] == "Stopped" and run.has_saved_work():
            facts["checkpoint_step"] = facts["step"]
    return facts
