"""The one folder walk and the one glob, for paths on this machine.

Links are followed. Names keep their letter case, and are matched and sorted by it.
"""

import glob
import logging
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from trainshed.errors import UserError, suggest

logger = logging.getLogger(__name__)

# It gets a name relative to the folder that is walked. A folder's name ends in a slash.
Skip = Callable[[str], bool]


def is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def is_clutter(name: str) -> bool:
    """Hidden, or in a folder that a tool has added, such as `__MACOSX` or `__pycache__`."""
    folders = name.split("/")[:-1]
    return is_hidden(name) or any(each.startswith("__") for each in folders)


def walk(
    root: Path, skip: Skip = is_clutter, *, strict: bool = False, aliases: bool = False
) -> Iterator[Path]:
    """A folder's files in name order, then those of its folders. A broken link counts as a file.

    A folder that links give several names is read under the first, or with `aliases` under each,
    as a copy needs. One that cannot be listed gets a warning, or with `strict` raises OSError.
    """
    for folder, _, names in listings(root, skip, strict=strict, aliases=aliases):
        yield from (folder / name for name in names)


def listings(
    root: Path, skip: Skip = is_clutter, *, strict: bool = False, aliases: bool = False
) -> Iterator[tuple[Path, str, list[str]]]:
    """Each folder of `walk`, the way to it, and its files' names. A million paths are slow."""

    def report(error: OSError) -> None:
        if strict:
            raise error
        logger.warning("Skipped %s: %s.", error.filename, error.strerror)

    seen: set[Path] = set()
    for top, folders, names in os.walk(root, onerror=report, followlinks=True):
        folder, real = Path(top), Path(top).resolve()
        if _is_in_loop(folder, root) if aliases else real in seen:
            folders.clear()
            continue
        seen.add(real)
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        folders[:] = sorted(name for name in folders if not skip(f"{prefix}{name}/"))
        yield folder, prefix, [name for name in sorted(names) if not skip(prefix + name)]


def matches(text: str) -> list[Path]:
    """What exists under that name, or else what matches it as a glob, in name order."""
    if (path := _expanded(text)).exists():
        return [path]
    found = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 - may be absolute
    if "**" not in text:
        return found
    # `**` goes round a loop of links until the system refuses.
    root, is_in_loop = root_of(text), cache(_is_in_loop)
    return [each for each in found if not is_in_loop(each if each.is_dir() else each.parent, root)]


def require_matches(text: str) -> list[Path]:
    """As `matches`, but it refuses a path without any, and names what was probably meant."""
    if not text.strip():
        raise UserError("The path is empty. Name a file, a folder, a glob or a URL.")
    if found := matches(text):
        return found
    path = _expanded(text)
    if "*" in text or "?" in text:
        raise UserError(f"No file matches {path}.")
    absent = next(each for each in (path, *path.parents) if each.parent.exists())
    names = [each.name for each in absent.parent.iterdir()] if absent.parent.is_dir() else []
    where = "" if path.is_absolute() else f" in {Path.cwd()}"
    raise UserError(f"{path} does not exist{where}. {suggest(absent.name, names, most=0)}".strip())


def root_of(text: str) -> Path:
    """The file or folder itself, or the deepest folder that holds all the matches of a glob."""
    if (path := _expanded(text)).exists():
        return path
    return next(each for each in (path, *path.parents) if not is_glob(str(each)))


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def files_of(
    text: str, skip: Skip = is_clutter, *, strict: bool = False, aliases: bool = False
) -> list[Path]:
    """The files that a file, a folder or a glob stands for. `skip` spares one that is matched."""
    found: list[Path] = []
    for match in matches(text):
        found += walk(match, skip, strict=strict, aliases=aliases) if match.is_dir() else [match]
    return list(dict.fromkeys(found))


def _expanded(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path raises for an unknown ~user


def _is_in_loop(folder: Path, root: Path) -> bool:
    """Whether the way down from `root` passes through one folder twice."""
    way = [each.resolve() for each in (folder, *folder.parents) if each.is_relative_to(root)]
    return len(set(way)) < len(way)
