"""How the runs and sweeps that belong to an outputs folder are found."""

import os
from contextlib import suppress
from pathlib import Path

from trainshed.errors import UserError, suggest
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import outputs_folder, refuse_url, short_digest, short_path
from trainshed.runs.status import Status
from trainshed.runs.sweep_record import SWEEP_FILE, record_or_none


def index_run(run: RunDir) -> None:
    """Let `trainshed runs` find a run that lies where it would not look."""
    if (path := (run.parent_run() or run).path) not in _usual_places():
        _write_pointer(outputs_folder() / "elsewhere" / short_digest(path), path, outputs_folder())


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
    paths = {run.path for run in elsewhere if run.path.is_absolute() and not run.parent_run()}
    paths |= _usual_places()
    folds = {fold for path in paths for fold in RunDir(path).folds.glob("*")}
    return [run for run in map(RunDir, sorted(paths | folds)) if run.exists()]


def relocated_path(stored: str) -> str:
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


def runs_in(folder: Path) -> list[RunDir]:
    """The trials in a sweep's folder, or the folds in a run's `folds`."""
    return [run for run in map(RunDir, sorted(folder.glob("*/"))) if run.exists()]


def find_run(word: str) -> RunDir:
    """A run by its path, its folder's name or its own name."""
    if (run := RunDir(_as_path(word))).exists():
        return run
    names = {run.path: status.name for run, status in readable_runs().items()}
    if folder := _only_match(word, names, "runs"):
        return RunDir(folder)
    refuse_url(word, "RUN")
    _refuse_sweep(word)
    hint = suggest(Path(word).name, [*names.values(), *(path.name for path in names)], most=0)
    raise UserError(f"There is no run at {word}. {hint or '`trainshed runs` lists the runs.'}")


def find_sweep(word: str) -> Path | None:
    """A sweep's folder by its path, its folder's name or its own name."""
    if ((path := _as_path(word)) / SWEEP_FILE).is_file():
        return path
    return None if RunDir(path).exists() else _only_match(word, _sweep_names(), "sweeps")


def find_runs(word: str) -> list[RunDir]:
    """A sweep's trials, or one run."""
    return runs_in(sweep) if (sweep := find_sweep(word)) else [find_run(word)]


def _as_path(word: str) -> Path:
    return Path(os.path.normpath(Path(word).expanduser().absolute()))


def _only_match(word: str, names: dict[Path, str], kind: str) -> Path | None:
    matches = [folder for folder, name in names.items() if word in (folder.name, name)]
    if len(matches) > 1:
        listed = "\n".join(f"  {short_path(folder)}" for folder in matches)
        raise UserError(
            f"{len(matches)} {kind} are called {word}. Name one by its folder:\n{listed}"
        )
    return matches[0] if matches else None


def _sweep_names() -> dict[Path, str]:
    """Of the sweeps in the outputs folder, and of those that hold a known run."""
    folders = {*outputs_folder().glob("sweeps/*"), *(run.path.parent for run in known_runs())}
    return {folder: record.name for folder in sorted(folders) if (record := record_or_none(folder))}


def _refuse_sweep(word: str) -> None:
    """Of several sweeps with that name, the newest is meant."""
    named = [folder for folder, name in _sweep_names().items() if word in (folder.name, name)]
    for folder in (_as_path(word), *reversed(named)):
        if record := record_or_none(folder):
            hint = "`trainshed runs` lists them."
            if record.winner:
                hint = f"its winner is {short_path(folder / record.winner)}"
            raise UserError(f"{word} is a sweep. Name one of its trials; {hint}")
