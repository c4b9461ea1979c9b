"""What a run directory says about its run, in MLflow's terms."""

import json
import re
from pathlib import PurePath
from typing import Any

from trainshed.config.identity import flatten, identity
from trainshed.config.schema import RunConfig
from trainshed.runs.provenance import Provenance
from trainshed.runs.status import Status

STATES = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "stopped": "KILLED",
    "lost": "KILLED",
}


def valid_key(key: str) -> str:
    """One name that MLflow refuses would block every value sent with it."""
    parts = re.sub(r"[^\w\-. /]", "_", key, flags=re.ASCII).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts).lstrip(".")[:250]


def as_text(values: dict[str, Any]) -> dict[str, str]:
    return {
        valid_key(key): (value if isinstance(value, str) else json.dumps(value))[:5000]
        for key, value in values.items()
    }


def params(config: RunConfig) -> dict[str, str]:
    """A param never changes, so the last few keep the values that the run began with."""
    values = {key: value for key, value in identity(config).items() if "_target_" not in key}
    values = {"model": values.pop("model.name", None), "data": values.pop("data.kind")} | values
    first = flatten(config.dump())
    keys = ("epochs", "max_steps", "micro_batch_size", "data.path", "hardware.devices")
    return as_text(
        values | {key: first.get(key) for key in keys} | {"hardware": config.hardware.name}
    )


def tags(
    config: RunConfig, status: Status, provenance: Provenance, result: dict[str, Any] | None
) -> dict[str, str]:
    """The facts that may change from one attempt to the next."""
    values: dict[str, Any] = {
        "mlflow.runName": status.name,
        "mlflow.source.name": "trainshed",
        "mlflow.note.content": literal(status.error or (result or {}).get("verdict")),
        "state": status.state,
        "attempt": status.attempt,
        "budget": f"{config.epochs} epochs"
        + f", {config.max_steps} steps" * bool(config.max_steps),
    }
    if provenance.data:
        values["data.fingerprint"] = provenance.data.fingerprint
    for attempt in provenance.attempts[-1:]:
        values["mlflow.source.git.commit"] = attempt.code.commit
        values["uncommitted_changes"] = any(code.has_changes for code in attempt.all_code)
        for code in attempt.other_code:
            values[f"commit.{PurePath(code.repository or '').name}"] = code.commit
        values["host"] = attempt.host
        for key in ("requested", "actual", "precision", "micro_batch_size"):
            values[f"hardware.{key}"] = attempt.hardware[key]
    return as_text({key: value for key, value in values.items() if value is not None})


def literal(text: str | None) -> str:
    """The UI reads a run's description as Markdown."""
    return re.sub(r"([\\`*_\[\]<>#|~])", r"\\\1", text or "")
