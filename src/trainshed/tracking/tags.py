"""Tags, among them a run's name and description, that leave people's edits alone.

A tag is ours for as long as it has the value that we gave it. One more tag keeps their digests, so
this holds for any folder and machine that writes to the run.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

SENT_TAG = "trainshed.sent"
NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
_CHOSEN = "run_name"  # among the digests, though it is no tag
_PROGRESS = ("state", "attempt", "trials")
WasOurs = Callable[[str, str], bool]  # of a key and its value


def send_tags(
    client: MlflowClient,
    mirrored: Run,
    wanted: dict[str, str],
    name: str,
    was_ours: WasOurs,
) -> None:
    """`name` is the one that the user gave trainshed: a new one wins over an older edit."""
    has = mirrored.data.tags
    sent = _digests(has) or _presumed(has, wanted, name, was_ours)
    if sent.get(_CHOSEN) != _digest(name):
        sent |= {_CHOSEN: _digest(name), NAME: _digest(has.get(NAME, ""))}
    changes = {}
    for key, value in wanted.items():
        now = has.get(key, "")
        if now == value or _digest(now) == sent.get(key, _digest("")):
            changes[key], sent[key] = value, _digest(value)
    changes[SENT_TAG] = json.dumps(sent, sort_keys=True, separators=(",", ":"))
    if tags := [RunTag(k, v) for k, v in changes.items() if has.get(k, "") != v]:
        client.log_batch(mirrored.info.run_id, tags=tags)


def _digests(has: dict[str, str]) -> dict[str, str]:
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(has[SENT_TAG]))
    return {}


def _presumed(
    has: dict[str, str], wanted: dict[str, str], name: str, was_ours: WasOurs
) -> dict[str, str]:
    """For a run without digests. In doubt, a name or a description is a person's."""
    is_up_to_date = all(has.get(key) == wanted.get(key) for key in _PROGRESS)
    sent = dict(wanted) if is_up_to_date else {key: has.get(key, "") for key in wanted}
    for key in (NAME, DESCRIPTION):
        if (now := has.get(key, "")) and now != wanted[key]:
            is_ours = (key, now) == (NAME, name) or was_ours(key, now)
            sent[key] = now if is_ours else wanted[key]
    return {key: _digest(value) for key, value in (sent | {_CHOSEN: name}).items()}


def _digest(value: str) -> str:
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
