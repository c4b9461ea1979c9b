"""The fewest mounts that show the wanted files of a folder, and nothing else of it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.config.sensitive_files import is_data
from trainshed.errors import UserError
from trainshed.runs.outputs import outputs_folder

FEW_MOUNTS = 256
MOST_MOUNTS = 4000  # each is a word of one command line


@dataclass
class Cover:
    shown: list[Path] = field(default_factory=list)
    masked: list[Path] = field(default_factory=list)  # within what is shown
    split: set[Path] = field(default_factory=set)  # real folders that must not be shown whole


class Wanted:
    """Files, and folders with what an upload would take of them."""

    def __init__(self, paths: Iterable[Path], writable: Iterable[Path], barred: set[Path]) -> None:
        self._as_they_are = set(map(str, writable))
        self._paths = set(map(str, paths)) | self._as_they_are
        self._ways = {str(folder) for path in self._paths for folder in Path(path).parents}
        self._barred, self._outputs = barred, str(outputs_folder())

    def cover(self, root: Path) -> Cover:
        """The wanted entries one by one; where they are too many, the folder with masks."""
        split: set[Path] = set()
        shown, unwanted = self._sort(str(root), None, root.is_dir(), frozenset(), split)
        if len(shown) <= max(FEW_MOUNTS, len(unwanted)):
            cover = Cover(list(map(Path, shown)), [], split)
        else:
            cover = Cover([root], list(map(Path, unwanted)))
        if len(cover.shown) + len(cover.masked) > MOST_MOUNTS:
            raise UserError(
                f"launcher=docker would need over {MOST_MOUNTS:,} mounts to show only the run's "
                f"files in {root}. Move or link them into a folder of their own."
            )
        return cover

    def _sort(
        self,
        path: str,
        within: str | None,
        is_folder: bool,
        above: frozenset[Path],
        split: set[Path],
    ) -> tuple[list[str], list[str]]:
        """What is wanted and what is not. `within` is the wanted folder that holds the path."""
        if path in self._paths:
            within = path
        elif within and (path == self._outputs or not is_data(path[len(within) + 1 :])):
            within = None
        if within is None and path not in self._ways:
            return [], [path]
        if not is_folder or path in self._as_they_are:
            return [path], []
        if (real := Path(path).resolve()) in above or real in self._barred:
            return [], []
        shown, unwanted, above = list[str](), list[str](), above | {real}
        with suppress(OSError), os.scandir(path) as entries:  # the reader names what is unreadable
            for entry in sorted(entries, key=lambda entry: entry.name):
                is_broken = entry.is_symlink() and not Path(entry.path).exists()
                if entry.name != "__pycache__" and not is_broken:
                    more, others = self._sort(entry.path, within, entry.is_dir(), above, split)
                    shown += more
                    unwanted += others
        if not unwanted:
            return [path], []
        split.add(real)
        return shown, unwanted
