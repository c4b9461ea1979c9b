"""Which files of a folder of code go to another machine or into a container, and why others stay.

A file goes if git tracks it, if it is source or config, or if the user names it.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from trainshed.config.paths import is_project, local_paths, own_targets
from trainshed.config.schema import RunConfig, is_own_class
from trainshed.config.secret_patterns import (
    is_named_like_a_secret,
    is_source,
    is_source_or_config,
    secrets_in,
)
from trainshed.config.secrets import secret_values
from trainshed.errors import UserError, some
from trainshed.files.walk import is_hidden, matches
from trainshed.runs.paths import outputs_folder
from trainshed.runs.provenance import git_names, holds_runs

PACKAGE = Path(__file__).resolve().parents[2]
MOST_FILES = 20_000
LARGEST_SCANNED = 1 << 20

IGNORED = "git ignores it"
UNTRACKED = "untracked, and neither source nor config"
HIDDEN = "hidden and untracked"
PRIVATE = "named like a secret"
HOLDS_A_SECRET = "holds a secret"
DATA = "the run's data, which goes separately"
OUTPUT = "the output of runs"
LARGE = "larger than 10 MB"


@dataclass
class CodeSelection:
    root: Path
    goes: list[str] = field(default_factory=list)
    stays: dict[str, str] = field(default_factory=dict)  # the reason; a folder's name ends in /

    def warnings(self) -> Iterator[str]:
        """About the files that the user would expect to go."""
        for reason in (HOLDS_A_SECRET, LARGE):
            if names := [name for name, why in self.stays.items() if why == reason]:
                yield (
                    f"Left out of the code ({reason}): {some(names, 10)}. "
                    "If the run needs one, name it: 'launcher.include=[FILE]'."
                )


def select(roots: list[Path], config: RunConfig, largest: int | None = None) -> list[CodeSelection]:
    """`largest` is the size in bytes above which a file goes only by its own name."""
    included = _included(config, roots)
    return [_select(root, config, included, largest) for root in roots]


def selection_key(config: RunConfig) -> str:
    """It is equal for configs that get the same selection, as most trials of a sweep do."""
    tree = config.dump()
    files = [sorted(_mentioned(Path(folder), tree)) for folder in config.python_path]
    data = local_paths(config) if is_project(config) else []  # which is left out of the code
    return repr([config.python_path, config.launcher.include, own_targets(tree), files, data])


def _select(
    root: Path, config: RunConfig, included: dict[Path, bool], largest: int | None
) -> CodeSelection:
    real, data = root.resolve(), {Path(text).resolve() for text in local_paths(config)}
    named = {str(p.relative_to(real)): it for p, it in included.items() if p.is_relative_to(real)}
    named |= dict.fromkeys(_modules(root, config), True)
    wanted = {*named, *_mentioned(root, config.dump())}
    outputs, known = outputs_folder().resolve(), secret_values()

    @cache
    def why_not_from(folder: Path, is_code: bool) -> str | None:
        if folder == real:
            return None
        if folder in data and not is_code:
            return DATA
        is_output = folder == outputs or holds_runs(folder)
        return OUTPUT if is_output else why_not_from(folder.parent, is_code)

    def why_not(name: str, tracked: bool) -> str | None:
        path = real / name
        is_code = is_project(config) and is_source(name)  # its package may hold the data
        if reason := DATA if path in data and not is_code else why_not_from(path.parent, is_code):
            return reason
        if is_named_like_a_secret(name, tracked=tracked and name not in wanted):
            return PRIVATE
        if not (tracked or is_source_or_config(name)):
            return UNTRACKED
        if not tracked and is_hidden(name):
            return HIDDEN
        if path.is_symlink() and _leads_to_a_secret(path, real):
            return PRIVATE
        if largest and name not in named and path.stat().st_size > largest:
            return LARGE
        is_trusted = is_source(name) and (tracked or path.is_relative_to(PACKAGE))
        return HOLDS_A_SECRET if not is_trusted and holds_a_secret(path, name, known) else None

    listed, ignored = _list(root)
    selection = CodeSelection(root, stays={n: why for n, why in ignored.items() if n not in wanted})
    for name, tracked in sorted((listed | dict.fromkeys(wanted, True)).items()):
        if not (root / name).is_file():
            continue
        if reason := None if named.get(name) else why_not(name, tracked):
            selection.stays[name] = reason
        else:
            selection.goes.append(name)
        if len(selection.goes) > MOST_FILES:
            raise UserError(
                f"{root} is sent along as your code, but holds more than {MOST_FILES:,} files. "
                "Work in a folder of its own, or let .gitignore name what is not code."
            )
    return selection


def _list(root: Path) -> tuple[dict[str, bool], dict[str, str]]:
    """Each file with whether git tracks it; and what is not looked into, with the reason."""
    others = ("ls-files", "--others", "--exclude-standard")
    listed = dict.fromkeys(git_names(root, *others), False)
    listed |= dict.fromkeys(git_names(root, "ls-files", "--cached"), True)
    if not listed:
        return _walk(root)
    ignored = dict.fromkeys(git_names(root, *others, "--ignored", "--directory"), IGNORED)
    for name in [*listed]:
        inner = root / name  # git names a submodule, but not its files
        if inner != root and (inner / ".git").exists() and not inner.is_symlink():
            files, more = _list(inner)
            is_known = listed[name]  # a clone that merely lies here tracks nothing for the user
            listed |= {str(Path(name, each)): is_known and files[each] for each in files}
            ignored |= {f"{Path(name)}/{each}": why for each, why in more.items()}
        elif name.endswith("/pyvenv.cfg") and not listed[name]:
            ignored[folder := name.removesuffix("pyvenv.cfg")] = UNTRACKED
            listed = {each: it for each, it in listed.items() if not each.startswith(folder)}
    return listed, ignored


def _walk(root: Path) -> tuple[dict[str, bool], dict[str, str]]:
    """Not `files.walk`: as with git, a link to a folder is not followed."""
    listed: dict[str, bool] = {}
    passed: dict[str, str] = {}
    for folder, below, names in os.walk(root):
        here = Path(folder).relative_to(root)
        for name in [name for name in below if not _may_hold_code(Path(folder, name))]:
            passed[f"{here / name}/"] = HIDDEN if name.startswith(".") else UNTRACKED
            below.remove(name)
        listed |= {str(here / name): False for name in names}
    return listed, passed


def _may_hold_code(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
    return not (folder.name.startswith((".", "__pycache__", "node_modules")) or is_environment)


def _leads_to_a_secret(link: Path, root: Path) -> bool:
    end = link.resolve()
    name = os.path.relpath(end, os.path.commonpath([end, root]))
    return is_named_like_a_secret(name, tracked=False)


def holds_a_secret(path: Path, name: str, known: list[str]) -> bool:
    if not (is_source_or_config(name) or name.endswith(".json")):
        return False
    with path.open("rb") as file:
        text = os.fsdecode(file.read(LARGEST_SCANNED))
    return bool(secrets_in(name, text)) or any(value in text for value in known)


def _included(config: RunConfig, roots: list[Path]) -> dict[Path, bool]:
    """The files of `launcher.include`, each with whether it was given by its own name."""
    files: dict[Path, bool] = {}
    for text in config.launcher.include:
        if not (found := matches(text)):
            raise UserError(f"launcher.include names {text}, which does not exist.")
        for match in found:
            path = match.resolve() if match.is_dir() else match.parent.resolve() / match.name
            if not any(path.is_relative_to(root.resolve()) for root in roots):
                raise UserError(
                    f"launcher.include names {text}, which is in no folder of your code. Move it "
                    f"there, or add its folder: 'python_path=[{match.parent}]'."
                )
            inside = [name for name in _walk(path)[0] if not is_hidden(name)]
            files = {path / name: False for name in inside} | files
            files[path] = files.get(path, False) or match == Path(text)
    return files


def _modules(root: Path, config: RunConfig) -> Iterator[str]:
    """The files in which the config's own classes are defined."""
    for target in own_targets(config.dump()):
        *words, _ = target.split(".")
        for stem in ("/".join(words[:depth]) for depth in range(1, len(words) + 1)):
            names = (
                (f"{stem}.py", f"{stem}/__init__.py") if all(map(str.isidentifier, words)) else ()
            )
            yield from (name for name in names if (root / name).is_file())


def _mentioned(root: Path, node: Any, *, own: bool = False) -> Iterator[str]:
    """The files below `root` that are arguments of the user's own classes."""
    if isinstance(node, dict):
        own, node = own or is_own_class(node.get("_target_")), list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _mentioned(root, item, own=own)
    elif own and isinstance(node, str):
        path = Path(os.path.normpath(root / node))
        if path.is_relative_to(root) and os.path.isfile(path):  # noqa: PTH113 - any text may come
            yield str(path.relative_to(root))
