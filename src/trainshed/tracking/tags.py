"""A run's params and tags, among them its name and description, which people may edit.

A tag is ours for as long as it has the value that we gave it. One more tag keeps their digests, so
this holds for any folder and machine that writes to the run. A run that was stored without digests
is judged once, by the files that were sent with it. What the user gives in the config is written
once for each value that they give.
"""

import html
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self, TypeVar

import yaml
from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

from trainshed.config.identity import flatten, identity
from trainshed.config.lightning import OPTIMISER_KEYS
from trainshed.config.schema import NO_LIMIT, ModulePart, RunConfig
from trainshed.runs.directory import LOST, RunDir
from trainshed.runs.paths import short_digest
from trainshed.runs.provenance import Provenance
from trainshed.runs.recovery import read_origin
from trainshed.runs.status import Status

T = TypeVar("T")

SENT_TAG = "trainshed.sent"
NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
_CHOSEN, _DESCRIBED = "run_name", "mlflow.description"  # among the digests, though no tags
_GIVEN = "*"  # ends the digest of a tag from the config
_LONGEST_TAG = 8000
_OF_THE_START = ("mlflow.user", "command", "last_command", "folder")
_LONGEST_KEY = 250
_PROGRESS = ("state", "attempt", "trials")
WasOurs = Callable[[str, str], bool]  # whether we wrote this key's value
PRUNED = "Pruned: its validation loss trailed the median of the finished trials."
STATES = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "stopped": "KILLED",
    "lost": "KILLED",
}


@dataclass(frozen=True)
class Given:
    """What the user gave trainshed. A new value wins over an older edit in MLflow."""

    name: str
    tags: dict[str, str]
    description: str | None

    @classmethod
    def by(cls, config: RunConfig, name: str) -> Self:
        return cls(name, as_text(config.all_tags), config.mlflow.description)


def valid_key(key: str) -> str:
    """One name that MLflow refuses would block every value sent with it."""
    parts = re.sub(r"[^\w\-. /]", "_", key[: _LONGEST_KEY - 1]).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts).lstrip(".")


def with_valid_keys(values: dict[str, T]) -> dict[str, T]:
    """Names that would become one, such as `p<0.5` and `p>0.5`, get a digest each."""
    valid = {key: valid_key(key) for key in values}
    uses = Counter(valid.values())
    for key, name in valid.items():
        if name != key and uses[name] > 1:
            valid[key] = f"{name[: _LONGEST_KEY - 9]}-{_digest(key)}"
    return {valid[key]: value for key, value in values.items()}


def as_text(values: dict[str, Any]) -> dict[str, str]:
    return {
        key: (value if isinstance(value, str) else json.dumps(value))[:5000]
        for key, value in with_valid_keys(values).items()
    }


def run_params(config: RunConfig) -> dict[str, str]:
    """A param never changes, so the last few keep the values that the run began with."""
    is_module = isinstance(config.model, ModulePart)
    first = flatten(config.dump())
    values = {"model": config.model and config.model.name, "data": config.data.kind}
    values |= _module_params(config, first) if is_module else _built_in_params(config, first)
    keys = ("epochs", "max_steps", "micro_batch_size", "hardware.devices")
    values |= {key: first.get(key) for key in keys} | {"hardware": config.hardware.name}
    return as_text(values | ({"epochs": None} if config.epochs == NO_LIMIT else {}))


def _built_in_params(config: RunConfig, tree: dict[str, Any]) -> dict[str, Any]:
    named = ("model.name", "data.kind")
    values = {k: v for k, v in identity(config).items() if "_target_" not in k and k not in named}
    return values | {"data.path": tree.get("data.path")}


def _module_params(config: RunConfig, tree: dict[str, Any]) -> dict[str, Any]:
    """Its classes are settings. Our `lr` and the like are not: it has its own."""
    unread = {*OPTIMISER_KEYS, "refit"}
    if config.loader_batch_size != "auto":
        unread.add("batch_size")
    values = {key: tree[key] for key in identity(config)}  # which has no paths
    return {
        key: value
        for key, value in values.items()
        if key.partition(".")[0] not in unread
        and not key.endswith("._partial_")
        and (key, value) != ("data._target_", "")
    }


def run_tags(
    config: RunConfig, status: Status, provenance: Provenance, result: dict[str, Any] | None
) -> dict[str, str]:
    """The facts that may change from one attempt to the next."""
    values: dict[str, Any] = {
        NAME: status.name,
        "mlflow.source.name": "trainshed",
        DESCRIPTION: escape_markdown(status.error or (result or {}).get("verdict")),
        "state": status.state,
        "attempt": status.attempt,
        "budget": _budget(config),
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
            values[f"hardware.{key}"] = attempt.hardware.get(key)
    return as_text({key: value for key, value in values.items() if value is not None})


def start_tags(run: RunDir) -> dict[str, str]:
    """Who started the run and how, and where it is now."""
    values: dict[str, str | None] = {"folder": str(run.path.resolve())}
    if origin := read_origin(run):
        first, last = origin.first, origin.last
        values |= {"mlflow.user": first.user, "command": first.command}
        if last.command != first.command:
            values["last_command"] = last.command
    return as_text({k: v.encode(errors="replace").decode() for k, v in values.items() if v})


def _budget(config: RunConfig) -> str:
    limits = [f"{config.epochs} epochs"] if config.epochs != NO_LIMIT else []
    limits += [f"{config.max_steps} steps"] if config.max_steps else []
    return ", ".join(limits) or "no limit"


def escape_markdown(text: str | None) -> str:
    """The UI reads a run's description as Markdown."""
    return re.sub(r"([\\`*_\[\]<>#|~])", r"\\\1", text or "")


def send_tags(
    client: MlflowClient, stored: Run, wanted: dict[str, str], given: Given, was_ours: WasOurs
) -> None:
    has = dict(stored.data.tags)
    sent = _digests(has) or _presumed(has, wanted, given.name, was_ours)
    for key in [key for key in sent if sent[key].endswith(_GIVEN) and key not in given.tags]:
        if sent.pop(key) == _digest(has.get(key, "")) + _GIVEN and key in has:
            client.delete_tag(stored.info.run_id, key)
            del has[key]
    changes = _changes(has, sent, wanted, given)
    changes[SENT_TAG] = json.dumps(sent, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    if tags := [RunTag(k, v) for k, v in changes.items() if has.get(k, "") != v]:
        client.log_batch(stored.info.run_id, tags=tags)


def _changes(
    has: dict[str, str], sent: dict[str, str], wanted: dict[str, str], given: Given
) -> dict[str, str]:
    """The tags to write. Their digests go into `sent`."""
    if sent.get(_CHOSEN) != _digest(given.name):
        sent |= {_CHOSEN: _digest(given.name), NAME: _digest(has.get(NAME, ""))}
    changes, text = {}, given.description or ""
    for key, value in (wanted | {DESCRIPTION: _above(text, wanted.get(DESCRIPTION, ""))}).items():
        now = has.get(key, "")
        if key not in given.tags and (now == value or _digest(now) == sent.get(key, _digest(""))):
            changes[key], sent[key] = value, _digest(value)
    for key, value in given.tags.items():
        if sent.get(key) != _digest(value) + _GIVEN:
            changes[key], sent[key] = value, _digest(value) + _GIVEN
    # A person's notes are nowhere else, so a new description goes above them.
    if text and sent.get(_DESCRIBED) != _digest(text):
        notes, sent[_DESCRIBED] = has.get(DESCRIPTION, ""), _digest(text)
        if text not in notes and len(text) + len(notes) + 2 <= _LONGEST_TAG:
            changes.setdefault(DESCRIPTION, _above(text, notes))
    return changes


def _above(first: str, second: str) -> str:
    return "\n\n".join(filter(None, (first, second)))[:_LONGEST_TAG]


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
    sent |= dict.fromkeys(_OF_THE_START, "")  # such a run never had them
    for key in (NAME, DESCRIPTION):
        if (now := has.get(key, "")) and now != wanted[key]:
            is_ours = (key, now) == (NAME, name) or was_ours(key, now)
            sent[key] = now if is_ours else wanted[key]
    return {key: _digest(value) for key, value in (sent | {_CHOSEN: name}).items()}


def _digest(value: str) -> str:
    return short_digest(value.encode(errors="replace"), 8)


def run_wrote(client: MlflowClient, run_id: str, run: RunDir, key: str, text: str) -> bool:
    """Whether a name or a description came from an earlier attempt, and not from a person."""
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
    """The same for a sweep, whose verdict is a paragraph of its report."""
    paragraphs = re.findall(r"<p\b[^>]*>([^<]*)</p>", _artifact(client, run_id, "report.html"))
    return key != NAME and _plain(text) in (html.unescape(each).strip() for each in paragraphs)


def _plain(description: str) -> str:
    """Undoes `escape_markdown`."""
    return re.sub(r"\\(.)", r"\1", description)


def _artifact(client: MlflowClient, run_id: str, name: str) -> str:
    if name not in [file.path for file in client.list_artifacts(run_id)]:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        return Path(client.download_artifacts(run_id, name, folder)).read_text(errors="replace")
