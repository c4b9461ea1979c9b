"""sweep.json, and how a sweep is found."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from trainshed.errors import UserError
from trainshed.files.atomic import write_json
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import SWEEP_FILE, known_runs, outputs_folder
from trainshed.runs.status import FORMAT

LEADERBOARD, REPORT, STUDY = "leaderboard.csv", "report.html", "study.db"


class Trial(BaseModel):
    folder: str  # a run directory inside the sweep's; a trial that was refused has none yet
    name: str
    values: dict[str, Any] = {}  # of the swept keys
    pruned: bool = False


class Record(BaseModel):
    """The content of sweep.json."""

    format: int = FORMAT
    id: str
    name: str
    state: Literal["running", "finished", "failed", "stopped"] = "finished"  # or lost: see its lock
    keys: list[str] = []  # what was swept
    trials: list[Trial] = []  # every trial ever started here: the verdict accounts for them all
    batch_sizes: dict[str, int] = {}  # what `auto` came to for each model, on the first machine
    winner: str | None = None  # a trial's folder
    verdict: str | None = None


def read_record(folder: Path) -> Record:
    file = folder / SWEEP_FILE
    try:
        record = Record.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        raise UserError(f"{file} cannot be read. Restore it, or name another run_dir.") from None
    if record.format > FORMAT:
        raise UserError(f"{file} has format {record.format}. Upgrade trainshed.")
    return record


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / SWEEP_FILE, record.model_dump(mode="json"))


def known_sweeps() -> dict[Path, Record]:
    """Those in the outputs folder, and those that hold a known run."""
    folders = {*outputs_folder().glob("sweeps/*"), *(run.path.parent for run in known_runs())}
    found = {}
    for folder in sorted(folders):
        with suppress(UserError):
            found[folder] = read_record(folder)
    return found


def find_sweep(word: str) -> Path | None:
    """A sweep's folder by its path, its folder's name or its own name."""
    path = Path(os.path.normpath(Path(word).expanduser().absolute()))
    if (path / SWEEP_FILE).is_file():
        return path
    if RunDir(path).exists():
        return None
    matches = [path for path, record in known_sweeps().items() if word in (path.name, record.name)]
    if len(matches) > 1:
        listed = "\n".join(f"  {RunDir(path).shown}" for path in matches)
        raise UserError(
            f"{len(matches)} sweeps are called {word}. Name one by its folder:\n{listed}"
        )
    return matches[0] if matches else None
