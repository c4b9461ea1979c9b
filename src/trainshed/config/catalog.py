"""The YAML files that ship with the package, read without Hydra."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout holds it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
HYDRA_KEYS = CONF / "hydra" / "env" / "trainshed.yaml"
# A user's Lightning project may have these too, and choices of the same names.
SHARED_GROUPS = ("optimizer", "scheduler", "logger", "callbacks")
GROUPS_WITH_KEYS = ("model", "data", *SHARED_GROUPS, "strategy", "hardware", "launcher", "search")
GROUPS = (*GROUPS_WITH_KEYS, "experiment", "debug")
NEEDED_GROUPS = ("model", "data", "hardware", "launcher")  # these take no null


def choices(group: str, folders: tuple[Path, ...] = (CONF,)) -> dict[str, Path]:
    """Each choice of a group and its file; the first folder that has a name wins."""
    if group in SHARED_GROUPS:
        folders = tuple(sorted(folders, key=CONF.__eq__))  # the user's file replaces ours
    pattern = "**/*.yaml" if group == "experiment" else "*.yaml"  # others' folders are groups
    files = {
        str(path.relative_to(folder / group).with_suffix("")): path
        for folder in reversed(folders)
        for path in (folder / group).glob(pattern)
    }
    return dict(sorted(files.items()))


@cache
def keys_of_class(group: str, target: str) -> dict[str, Any]:
    """The keys and defaults that our YAML files give a class."""
    found: dict[str, Any] = {}
    for path in choices(group).values():
        text = path.read_text("utf-8")
        tree = (target in text and yaml.safe_load(text)) or {}  # parsing them all is slow
        part = tree.get(group, tree)  # under `@package _global_` it is nested
        if isinstance(part, dict) and part.get("_target_") == target:
            found |= {key: value for key, value in part.items() if key != "defaults"}
    return found


def purpose(path: Path) -> str:
    """The comment that a YAML opens with."""
    found = re.search(r"^# (?!@package)(.*)", path.read_text(), re.MULTILINE)
    return found[1] if found else ""


def commented_keys(path: Path) -> dict[str, str]:
    """The dotted keys of a YAML that carry a comment, and the comments."""
    keys, parents = {}, list[str]()
    for indent, name, rest in re.findall(r"^( *)(\w+):(.*)", path.read_text(), re.MULTILINE):
        parents[len(indent) // 2 :] = [name]
        if " # " in rest:
            keys[".".join(parents)] = rest.split(" # ", 1)[1]
    return keys
