"""agenda.json: the frozen configs of a sweep's trials, from which it resumes in any folder."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from trainshed.config.identity import flatten, identity
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import references_in, treat_as_secret
from trainshed.errors import UserError
from trainshed.files.atomic import write_json
from trainshed.runs.paths import slug
from trainshed.runs.status import FORMAT
from trainshed.sweeps.space import Point, Space

AGENDA_FILE = "agenda.json"


class Planned(BaseModel):
    folder: str
    point: Point
    config: RunConfig

    @property
    def name(self) -> str:
        needless = "model." if len(self.point) > 3 else ""
        words = (f"{key.removeprefix(needless)}={text}" for key, text in self.point.items())
        return " ".join(words)[:250] or "trial"

    def values(self, keys: Iterable[str]) -> dict[str, Any]:
        """Also of keys that were swept only after this trial was planned."""
        tree, config = self.config.dump(), self.config
        groups = {
            "model": config.model and config.model.name,
            "data": config.data.kind,
            "hardware": config.hardware.name,
        }
        found = {}
        for key in keys:
            value = _select(tree, key)
            if key in groups or value is ...:
                value = self.point.get(key, groups.get(key, ...))
            if value is not ...:
                found[key] = value
        return found

    def defining(self, keys: Iterable[str]) -> dict[str, Any]:
        """What makes two trials the same: a run's identity, and whatever else is swept.

        Null is left out, since a trial that is older than a key lacks it.
        """
        settings = identity(self.config) | flatten(self.values(keys))
        return {key: value for key, value in settings.items() if value is not None}

    def digest(self, keys: Iterable[str]) -> str:
        text = json.dumps(self.defining(keys), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:8]


class Agenda(BaseModel):
    format: int = FORMAT
    config_dirs: list[str] = []
    space: Space | None = None  # of a search, whose trials are added as it goes
    trials: list[Planned] = []  # the last command's
    earlier: list[Planned] = []  # started by other commands, and not asked for by the last

    @property
    def settings(self) -> RunConfig:
        """A config to read the keys from that have one value for the whole sweep."""
        return self.space.bases[0].config if self.space else self.trials[0].config


def plan_trial(config: RunConfig, point: Point, keys: Iterable[str]) -> Planned:
    trial = Planned(folder="", point=point, config=config)
    trial.folder = f"{slug(trial.name)}-{trial.digest(keys)}"
    return trial


def read_agenda(folder: Path) -> Agenda | None:
    if not (file := folder / AGENDA_FILE).exists():
        return None
    try:
        agenda = Agenda.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UserError(
            f"{file} cannot be read. Delete it, and repeat the sweep's command."
        ) from None
    if agenda.format > FORMAT:
        raise UserError(f"{file} has format {agenda.format}. Upgrade trainshed.")
    treat_as_secret(references_in(agenda.model_dump(mode="json")))
    return agenda


def write_agenda(folder: Path, agenda: Agenda) -> None:
    write_json(folder / AGENDA_FILE, agenda.model_dump(mode="json", by_alias=True))


def _select(tree: Any, key: str) -> Any:
    """The value under a dotted key, or `...`."""
    for word in key.split("."):
        if isinstance(tree, list) and word.isdigit():
            tree = dict(enumerate(tree)).get(int(word), ...)
        else:
            tree = tree.get(word, ...) if isinstance(tree, dict) else ...
    return tree
