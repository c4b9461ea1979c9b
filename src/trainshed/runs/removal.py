"""Which files are a run's own, so that removing it leaves the user's files beside them."""

import glob
import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import runs_in
from trainshed.runs.sweep_record import SWEEP_FILE

Inode = tuple[int, int]  # the device, and the file's number on it
_DIGEST = "[0-9a-f]" * 16
_CHECKPOINTS = ("last.ckpt", "previous.ckpt", "best.ckpt", "last.damaged")
# What a run writes into the folders that a person may also put files in.
_WRITTEN = {
    "checkpoints": (*_CHECKPOINTS, "*.ubj.gz", "trees.json.gz", "clips-*.parquet"),
    "model": ("model.json", f"*-{_DIGEST}.*"),
    "plots": ("sections.json",),
    "shards": ("clips-*.parquet",),
    "validation": (
        "losses.parquet",
        "predictions.parquet",
        "returns.parquet",
        "tape.parquet",
        "signals.parquet",
        "backtests.jsonl",
    ),
}
_HALF_WRITTEN = ".*.partial"


def files_of(run: RunDir) -> list[Path]:
    """In the order to remove them: a kill leaves a run that can be deleted again."""
    last = [run.origin_file, run.provenance_file, run.config_file, run.status_file, run.lock_file]
    last.insert(0, run.report)  # it names the plots
    named = (run.path / name for name in run.own_names())
    paths = [*(path for path in named if path not in last), *last]
    partial = (path.with_name(f".{path.name}.partial") for path in paths)
    return [file for path in (*partial, *paths) for file in _own_part(run, path)]


def _own_part(run: RunDir, path: Path) -> Iterator[Path]:
    """A folder that is itself listed goes with all that it holds. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        yield from filter(os.path.lexists, [path])
    elif path == run.folds:
        for fold in runs_in(path):
            yield from [fold.path] if fold.path.is_symlink() else files_of(fold)
    elif patterns := _WRITTEN.get(path.name):
        patterns += (_HALF_WRITTEN, *(_plots_of(run) if path == run.plots else ()))
        found = {file for pattern in patterns for file in path.glob(pattern)}
        yield from sorted(file for file in found if not file.is_dir())
    elif path == run.logs:  # Hydra projects keep their runs in logs/, and one may lie in the root
        marks = (run.status_file.name, SWEEP_FILE)
        yield from _all_but({file.parent for mark in marks for file in path.rglob(mark)}, path)
    else:
        yield path


def _all_but(kept: set[Path], path: Path) -> Iterator[Path]:
    if not any(folder.is_relative_to(path) for folder in kept):
        yield path
    elif path not in kept:
        for child in sorted(path.iterdir()):
            yield from _all_but(kept, child)


def _plots_of(run: RunDir) -> list[str]:
    """Each is named after a section of the report."""
    page = run.report.read_text(errors="replace") if run.report.is_file() else ""
    return [f"{glob.escape(name)}.png" for name in re.findall(r'<section id="([^"/]+)"', page)]


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_run(run: RunDir) -> None:
    """The caller holds its lock. The folder stays if other files are in it."""
    remove(files_of(run))
    _remove_empty_folders(run)


def _remove_empty_folders(run: RunDir) -> None:
    for fold in run.folds.glob("*/"):
        if fold.name.isdigit() and not fold.is_symlink():
            _remove_empty_folders(RunDir(fold))
    for name in (*_WRITTEN, run.folds.name):
        with suppress(OSError):
            (run.path / name).rmdir()
    remove_if_empty(run.path)


def remove_if_empty(folder: Path) -> None:
    """Not the working folder, which the user's shell still needs."""
    with suppress(OSError):
        if not folder.samefile(Path.cwd()):
            folder.resolve().rmdir()
            folder.unlink(missing_ok=True)  # if it was a link


def size_of(paths: Iterable[Path], counted: set[Inode] | None = None) -> int:
    """In bytes. A file with several names counts once, and not at all if it is in `counted`."""
    counted, total = set() if counted is None else counted, 0
    for inode, facts in _files_in(paths):
        if inode not in counted:
            counted.add(inode)
            total += facts.st_size
    return total


def freed_by(paths: Iterable[Path]) -> int:
    """The bytes that their removal frees: not those of a file that keeps another name."""
    files = list(_files_in(paths))
    names = Counter(inode for inode, _ in files)
    return sum(each.st_size for key, each in dict(files).items() if names[key] >= each.st_nlink)


def _files_in(paths: Iterable[Path]) -> Iterator[tuple[Inode, os.stat_result]]:
    """With what the folders hold. A symbolic link counts as itself."""
    for path in paths:
        with suppress(OSError):  # a live run's files come and go
            if stat.S_ISDIR((facts := path.lstat()).st_mode):
                yield from _files_in(path.iterdir())
            else:
                yield (facts.st_dev, facts.st_ino), facts
