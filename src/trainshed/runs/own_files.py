"""The files that a path of the user's own Lightning project stands for.

Such a folder may hold anything: `root: .` has the code, an environment and the runs in it.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from trainshed.config.secret_patterns import is_data
from trainshed.files.walk import is_hidden, listings, matches, root_of
from trainshed.runs.paths import outputs_folder

# In a folder on an ssh host, it lists the files that were sent. Runs there have made the others.
SENT_FILE = ".trainshed-sent"
_MARKS_OF_OTHER_FOLDERS = (
    {"pyvenv.cfg"},
    {"conda-meta"},
    {"config.yaml", "status.json"},
    {"agenda.json", "sweep.json"},
)


def names_under(path: str) -> Iterator[str]:
    """Relative to `root_of(path)`, so "." for a file. The caller sifts them with `is_data`."""
    root = root_of(path)
    names = (name for match in matches(path) for name in _names(match, root))
    top = next((each for each in root.parents if (each / SENT_FILE).is_file()), root)
    if not os.path.isfile(top / SENT_FILE):  # noqa: PTH113 - the root may be a file
        return names
    sent = set(os.fsdecode((top / SENT_FILE).read_bytes()).split("\0"))
    prefix = root.relative_to(top)
    return (name for name in names if os.path.normpath(f"{prefix}/{name}") in sent)


def _names(match: Path, root: Path) -> Iterator[str]:
    if not match.is_dir():
        yield str(match.relative_to(root))
        return
    outputs, above = outputs_folder().resolve(), f"{match.relative_to(root)}/".removeprefix("./")

    def skip(name: str) -> bool:
        if not name.endswith("/"):
            return is_hidden(name)
        is_clutter = name.endswith(("__pycache__/", "node_modules/")) or not is_data(name[:-1])
        return is_clutter or (match / name).resolve() == outputs or _is_no_data(match / name)

    for _, prefix, names in listings(match, skip, aliases=True):
        yield from (above + prefix + name for name in names)


def _is_no_data(folder: Path) -> bool:
    """Whether it is a Python environment, a run or a sweep."""
    return any(
        all(os.path.exists(f"{folder}/{name}") for name in names)  # noqa: PTH110 - may be unreadable
        for names in _MARKS_OF_OTHER_FOLDERS
    )
