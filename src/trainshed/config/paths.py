"""The user's files and code that a config names.

The files are the keys under `data` called `path` or `*_path`. They are made absolute, sent to other
machines and mounted into containers. They are no part of a run's identity, so the data's
fingerprint must cover what they hold. The code is each `_target_` that is not ours.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from trainshed.config.schema import RunConfig, is_own_class
from trainshed.files.walk import is_glob, matches

FROZEN_FILE = "snapshot.json"
_ROOT = Path(__file__).resolve().parents[3]


def is_path_key(key: str) -> bool:
    return key == "path" or key.endswith("_path")


def map_paths(node: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """A copy of the tree, with `change(key, text)` in place of each path."""
    if isinstance(node, dict):
        return {name: map_paths(value, change, str(name)) for name, value in node.items()}
    if isinstance(node, list):
        return [map_paths(value, change, key) for value in node]
    return change(key, str(node)) if is_path_key(key) and type(node) in (str, int) else node


def absolute(key: str, text: str) -> str:
    """Under a `*_path` key, a text that names no file is left alone: it may be a hub id."""
    if not text or "://" in text or text.startswith("${"):
        return text
    path = Path(text).expanduser().absolute()
    return str(path) if key == "path" or path.exists() or is_glob(text) else text


def paths_in(data: Any) -> list[str]:
    found: list[str] = []

    def note(_: str, text: str) -> str:
        found.append(text)
        return text

    map_paths(data, note)
    return list(dict.fromkeys(found))


def local_paths(config: RunConfig) -> list[str]:
    """The files, folders and globs, without the URLs and hub ids."""
    return [text for text in paths_in(config.data.settings) if text.startswith("/")]


def with_paths(config: RunConfig, moved: dict[str, str]) -> RunConfig:
    data = map_paths(config.dump()["data"], lambda _, text: moved.get(text, text))
    return config.model_copy(update={"data": type(config.data).model_validate(data)})


def is_here(text: str) -> bool:
    return bool(matches(text))


def own_targets(node: Any) -> list[str]:
    """Each `_target_` in a tree that is not ours."""
    if isinstance(node, list):
        return [target for item in node for target in own_targets(item)]
    if not isinstance(node, dict):
        return []
    own = [str(node["_target_"])] if is_own_class(node.get("_target_") or None) else []
    return own + own_targets(list(node.values()))


def own_modules(tree: dict[str, Any]) -> list[str]:
    """Their top-level modules or packages."""
    return list(dict.fromkeys(target.partition(".")[0] for target in own_targets(tree)))


@cache
def frozen_origin() -> dict[str, Any]:
    """If this package is a copy that a launcher froze, what it records of the original tree."""
    file = _ROOT / FROZEN_FILE
    return json.loads(file.read_bytes()) if file.is_file() else {}


def frozen_folders() -> list[str]:
    """The copies of the folders in `python_path`."""
    return [str(_ROOT / folder) for folder in frozen_origin().get("python_path", ())]
