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

from trainshed.errors import UserError, suggest
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import refuse_url
from trainshed.runs.status import Status

SWEEP_FILE = "sweep.json"


def outputs_folder() -> Path:
    refuse_url(given := os.environ.get("TRAINSHED_OUTPUTS") or "outputs", "TRAINSHED_OUTPUTS")
    return Path(given).expanduser().absolute()


def cache_folder() -> Path:
    return outputs_folder() / "cache"


def slug(text: str, most: int = 60) -> str:
    """A file name that needs no quoting in a shell or in an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:most].strip("-.") or "run"


def new_folder(kind: str, name: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return outputs_folder() / kind / f"{stamp}-{slug(name)}-{secrets.token_hex(2)}"


def remember(run: RunDir) -> None:
    """Let `trainshed runs` find a run that lies where it would not look."""
    if (path := (run.whole() or run).path) not in _usual_places():
        name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        _write_pointer(outputs_folder() / "elsewhere" / name, path, outputs_folder())


def _write_pointer(pointer: Path, path: Path, outputs: Path) -> None:
    """Also the way from the outputs folder, since a project's folders often move together."""
    ways = (str(path), os.path.relpath(path, outputs))
    with suppress(OSError):  # the run itself does not depend on it
        pointer.parent.mkdir(parents=True, exist_ok=True)
        pointer.write_bytes(b"\0".join(map(os.fsencode, ways)))


def note_former_place(former: Path) -> None:
    """Complete the pointers that hold only an absolute path, from where the outputs folder was."""
    for pointer in outputs_folder().glob("elsewhere/*"):
        if (content := pointer.read_bytes()) and b"\0" not in content:
            _write_pointer(pointer, Path(os.fsdecode(content)), former)


def _pointed_at(pointer: Path) -> RunDir:
    path, _, way = os.fsdecode(pointer.read_bytes()).partition("\0")
    there, along = RunDir(Path(path)), RunDir(Path(os.path.normpath(outputs_folder() / way)))
    if way and along != there and along.exists():
        with suppress(UserError):
            if not there.exists() or there.status().id == along.status().id:
                return along
    return there


def _usual_places() -> set[Path]:
    return {
        path for each in ("*/", "runs/*/", "sweeps/*/*/") for path in outputs_folder().glob(each)
    }


def known_runs() -> list[RunDir]:
    elsewhere = map(_pointed_at, outputs_folder().glob("elsewhere/*"))
    # A fold is found through its run: its own pointer may lead into another outputs folder.
    paths = {run.path for run in elsewhere if run.path.is_absolute() and not run.whole()}
    paths |= _usual_places()
    folds = {fold for path in paths for fold in RunDir(path).folds.glob("*")}
    return [run for run in map(RunDir, sorted(paths | folds)) if run.exists()]


def present_place(stored: str) -> str:
    """A stored path into a run, such as `init_from`, after the outputs folder has moved."""
    if not (path := Path(stored)).is_absolute() or path.exists():
        return stored
    for start in range(1, len(path.parts)):
        moved = outputs_folder().joinpath(*path.parts[start:])
        folders = (each for each in (moved, *moved.parents) if outputs_folder() in each.parents)
        if moved.exists() and any(RunDir(each).exists() for each in folders):
            return str(moved)
    return stored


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
        refuse_url(word, "RUN")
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
