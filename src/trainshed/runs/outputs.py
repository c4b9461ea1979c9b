"""The outputs folder: where new runs go, and how known runs are found."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from trainshed.config.errors import UserError, suggest
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Status

SWEEP_FILE = "sweep.json"


def outputs_folder() -> Path:
    return Path(os.environ.get("TRAINSHED_OUTPUTS") or "outputs").expanduser().absolute()


def cache_folder() -> Path:
    return outputs_folder() / "cache"


def slug(text: str, most: int = 60) -> str:
    """A file name that needs no quoting in a shell or in an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:most].strip("-.") or "run"


def new_folder(kind: str, name: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return outputs_folder() / kind / f"{stamp}-{slug(name)}-{secrets.token_hex(2)}"


def remember(run: RunDir) -> None:
    """Let `trainshed runs` find a run that lies outside the outputs folder."""
    if run.path not in _inside_outputs():
        path = os.fsencode(run.path)
        pointer = outputs_folder() / "elsewhere" / hashlib.sha256(path).hexdigest()[:16]
        with suppress(OSError):  # the run itself does not depend on it
            pointer.parent.mkdir(parents=True, exist_ok=True)
            pointer.write_bytes(path)


def _inside_outputs() -> set[Path]:
    patterns = ("*/status.json", "runs/*/status.json", "sweeps/*/*/status.json")
    return {path.parent for pattern in patterns for path in outputs_folder().glob(pattern)}


def known_runs() -> list[RunDir]:
    pointers = outputs_folder().glob("elsewhere/*")
    elsewhere = {Path(os.fsdecode(pointer.read_bytes())) for pointer in pointers}
    paths = {path for path in _inside_outputs() | elsewhere if path.is_absolute()}
    folds = {fold for path in paths for fold in RunDir(path).folds.glob("*")}
    return [run for run in map(RunDir, sorted(paths | folds)) if run.exists()]


def readable_runs() -> dict[RunDir, Status]:
    found = {}
    for run in known_runs():
        with suppress(UserError):
            found[run] = run.status()
    return found


def find_run(word: str) -> RunDir:
    """A run by its path, its folder's name or its own name."""
    if (run := RunDir(Path(os.path.normpath(Path(word).expanduser().absolute())))).exists():
        return run
    runs = readable_runs()
    matches = [run for run, status in runs.items() if word in (run.path.name, status.name)]
    if len(matches) > 1:
        listed = "\n".join(f"  {run.shown}" for run in matches)
        raise UserError(f"{len(matches)} runs are called {word}. Name one by its folder:\n{listed}")
    if not matches:
        _refuse_sweep(word, run.path, runs)
        names = [name for run, status in runs.items() for name in (run.path.name, status.name)]
        hint = suggest(Path(word).name, names, most=0)
        raise UserError(f"There is no run at {word}. {hint or '`trainshed runs` lists the runs.'}")
    return matches[0]


def _refuse_sweep(word: str, path: Path, runs: Iterable[RunDir]) -> None:
    """Of several sweeps with that name, the newest is meant."""
    for folder in (path, *sorted({run.path.parent for run in runs}, reverse=True)):
        try:
            sweep = json.loads((folder / SWEEP_FILE).read_bytes())
        except (OSError, ValueError):
            continue
        if folder == path or word in (folder.name, sweep.get("name")):
            hint = "`trainshed runs` lists them."
            if winner := sweep.get("winner"):
                hint = f"its winner is {RunDir(folder / winner).shown}"
            raise UserError(f"{word} is a sweep. Name one of its trials; {hint}")
