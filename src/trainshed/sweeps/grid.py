"""`-m`: the trials of a grid, each a run directory inside the sweep's folder."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.config import overrides
from trainshed.config.compose import Composer
from trainshed.config.errors import UserError
from trainshed.config.identity import flatten, identity, is_circumstance
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.config.validation import refuse
from trainshed.launchers.admission import folder_for
from trainshed.runs.directory import RunDir
from trainshed.runs.files import write_json
from trainshed.runs.outputs import new_folder, slug
from trainshed.runs.status import FORMAT, Parent

SWEEP_FILE = "sweep.json"


@dataclass(frozen=True)
class Grid:
    folder: Path
    name: str
    trials: list[RunConfig]

    def record(self) -> Parent:
        """Create the folder, or recognise the sweep that it holds."""
        file = self.folder / SWEEP_FILE
        if file.exists():
            return Parent.model_validate_json(file.read_bytes())
        sweep = Parent(id=uuid.uuid4().hex, name=self.name)
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(file, {"format": FORMAT} | sweep.model_dump())
        return sweep


def make_grid(composer: Composer, words: Sequence[str]) -> Grid:
    """Compose and validate every trial, so that a typo in the last costs seconds."""
    points = overrides.expand(words, composer.options)
    configs, problems = [], list[str]()
    for point in points:
        try:
            configs.append(composer.config([point.get(word, word) for word in words]))
        except UserError as error:
            problems += str(error).splitlines()
    refuse(problems)
    first = configs[0]
    if first.detach:
        raise UserError("detach=true works for one run, not with -m. Start a sweep under nohup.")
    keys = [overrides.parse(word).key_or_group for word in points[0]]
    name = first.run_name or " ".join(["sweep", *keys])
    folder = folder_for(first).path if first.run_dir else new_folder("sweeps", name)
    if RunDir(folder).exists():
        raise UserError(f"With -m, run_dir names a sweep's folder, but {folder} is one run's.")
    trials = [_place(c, folder, point, keys) for c, point in zip(configs, points, strict=True)]
    return Grid(folder, name, list({trial.run_dir: trial for trial in trials}.values()))


def _place(config: RunConfig, folder: Path, point: dict[str, str], keys: list[str]) -> RunConfig:
    """A trial's folder ends in a digest of its config, by which a wider grid finds it again."""
    swept = {
        key: value
        for key, value in flatten(config.dump()).items()
        if is_circumstance(key) and any(f"{key}.".startswith(f"{name}.") for name in keys)
    }
    settings = json.dumps(identity(config) | swept, sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    name = scrubber()(" ".join(word.lstrip("+") for word in point.values()))[:250] or "trial"
    path = next(folder.glob(f"*-{digest}"), folder / f"{slug(name)}-{digest}")
    return config.model_copy(update={"run_dir": str(path), "run_name": name})
