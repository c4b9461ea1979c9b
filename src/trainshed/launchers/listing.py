"""What `dry_run=true` says about the code: for each folder, what goes and what stays."""

from collections import Counter, defaultdict
from pathlib import PurePath
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.launchers.docker.launcher import Docker, code_to_mount
from trainshed.launchers.plan import launcher_for
from trainshed.launchers.remote.job import Sender
from trainshed.launchers.remote.selection import OUTPUT, Selection
from trainshed.launchers.remote.snapshot import code_to_copy

MOST_NAMED = 20  # a folder with more files, all of one fate, is one line


def code_listing(config: RunConfig) -> dict[str, Any]:
    """Nothing for a launcher that uses the files where they lie."""
    launcher = launcher_for(config)[0]
    if isinstance(launcher, Sender | Docker):
        choose = code_to_mount if isinstance(launcher, Docker) else code_to_copy
        return {"code": list(map(_described, choose(config)))}
    return {}


def _described(selection: Selection) -> dict[str, Any]:
    fates: dict[str, str | None] = dict.fromkeys(selection.goes)
    fates |= {name: why for name, why in selection.stays.items() if "__pycache__" not in name}
    lines = _by_folder(fates)
    return {
        "folder": str(selection.root),
        "goes": [name for name, why in lines.items() if why is None],
        "stays": {name: why for name, why in lines.items() if why},
    }


def _by_folder(fates: dict[str, str | None]) -> dict[str, str | None]:
    counts: defaultdict[PurePath, Counter[str | None]] = defaultdict(Counter)
    for name, why in fates.items():
        for folder in PurePath(name).parents[:-1]:
            counts[folder][why] += 1
    whole = {
        folder: count.total()
        for folder, count in counts.items()
        if len(count) == 1 and (count.total() > MOST_NAMED or OUTPUT in count)
    }
    lines = {}
    for name, why in sorted(fates.items()):
        top = next((each for each in reversed(PurePath(name).parents) if each in whole), None)
        lines[f"{top}/ ({whole[top]:,} files)" if top else name] = why
    return lines
