"""`-m`: the trials of a grid, each a run directory inside the sweep's folder."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from trainshed.config import overrides
from trainshed.config.compose import Composer
from trainshed.config.errors import UserError
from trainshed.config.identity import flatten, identity, is_circumstance
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.config.validation import refuse
from trainshed.launchers.admission import folder_for
from trainshed.launchers.plan import make_plan
from trainshed.runs.directory import RunDir
from trainshed.runs.files import write_json
from trainshed.runs.outputs import SWEEP_FILE, new_folder, slug
from trainshed.runs.status import FORMAT, Parent


class Record(BaseModel):
    """The content of sweep.json."""

    format: int = FORMAT
    id: str
    name: str
    batch_sizes: dict[str, int] = {}  # what `auto` came to for each model, on the first machine


@dataclass(frozen=True)
class Grid:
    folder: Path
    record: Record
    trials: list[RunConfig]

    def save(self) -> Parent:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / SWEEP_FILE, self.record.model_dump())
        return Parent(id=self.record.id, name=self.record.name)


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
    record = Record(id=uuid.uuid4().hex, name=name)
    if (file := folder / SWEEP_FILE).exists():
        record = Record.model_validate_json(file.read_bytes())
    if not any(key.startswith("hardware") for key in keys):
        trials = [_with_batch_size(trial, record) for trial in trials]
    return Grid(folder, record, list({trial.run_dir: trial for trial in trials}.values()))


def _with_batch_size(trial: RunConfig, record: Record) -> RunConfig:
    """Trials that are added on other hardware must still compare with the first ones."""
    if trial.batch_size != "auto" or trial.model is None:
        return trial
    chosen = make_plan(trial, folder_for(trial)).hardware.batch_size
    size = record.batch_sizes.setdefault(trial.model.name, chosen)
    return trial.model_copy(update={"batch_size": size})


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
