"""The groups and keys that a command has, for tab completion.

Importing Hydra and composing takes half a second, so this follows the defaults lists by itself.
It may offer a key too many, and it passes over a file that cannot be read.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainshed.config.catalog import CONF, HYDRA_KEYS, SHARED_GROUPS, choices

_PACKAGE = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)
_INTERNAL = re.compile(r"(model|data)\.(name|kind|accepts|aliases|readers)\b|hydra\.sweep\.subdir")
_DEEPEST = 6  # files that include each other


@dataclass(frozen=True)
class Outline:
    folders: tuple[Path, ...]  # the first holds the root config
    name: str = "config"

    def groups(self) -> list[str]:
        files = (file for each in self.folders for file in each.glob("*/*.yaml"))
        return sorted({file.parent.name for file in files} - {"workload", "hydra"})

    def keys(self, words: Sequence[str]) -> dict[str, Any]:
        """Dotted, with their values in the files that these overrides choose."""
        root = self.folders[0] / f"{self.name.removesuffix('.yaml')}.yaml"
        found = self._keys_of(HYDRA_KEYS, "", "") | self._keys_of(root, "", "")
        for group, names in self._chosen(root, words).items():
            for file in self._files(group, names):
                found |= self._keys_of(file, group, group.replace("/", "."))
        return {key: value for key, value in found.items() if not _INTERNAL.match(key)}

    def _chosen(self, root: Path, words: Sequence[str]) -> dict[str, Any]:
        pairs = (word.lstrip("+").partition("=")[::2] for word in words if "=" in word)
        typed = {k: re.findall(r"[\w./-]+", v) for k, v in pairs if choices(k, self.folders)}
        chosen = {k: v for k, v in _defaults(root) if k and not k.startswith("hydra")} | typed
        for group in reversed(list(chosen)):  # a later group overrides an earlier one
            for file in self._files(group, chosen[group]):
                for key, names in _defaults(file):
                    other = key.removeprefix("override ").lstrip("/")
                    if key.startswith("override ") and other in chosen and other not in typed:
                        chosen[other] = names
        return chosen

    def _files(self, group: str, names: Any) -> Iterator[Path]:
        folders = sorted(self.folders, key=CONF.__eq__) if group in SHARED_GROUPS else self.folders
        for name in names if isinstance(names, list) else [names]:
            files = (each / group / f"{str(name).removesuffix('.yaml')}.yaml" for each in folders)
            if file := next(filter(Path.is_file, files), None):
                yield file

    def _keys_of(self, file: Path, group: str, package: str, depth: int = 0) -> dict[str, Any]:
        tree, header = _read(file)
        package = {"_global_": "", "_group_": package, None: package}.get(header, header or "")
        found: dict[str, Any] = {}
        for key, names in _defaults(file) if group and depth < _DEEPEST else ():
            inner = key.lstrip("/") if key.startswith("/") else f"{group}/{key}".rstrip("/")
            under = f"{package}.{key.strip('/')}".strip(".")
            for included in self._files(inner, names):
                found |= self._keys_of(included, inner, under, depth + 1)
        return found | _flat({k: v for k, v in tree.items() if k != "defaults"}, package)


def _read(file: Path) -> tuple[dict[str, Any], str | None]:
    """Its content and its `@package`."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        tree = yaml.load(text := file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        header = _PACKAGE.search(text)
        return tree if isinstance(tree, dict) else {}, header[1] if header else None
    return {}, None


def _defaults(file: Path) -> Iterator[tuple[str, Any]]:
    """Each group and its choice. A file of the same group has none."""
    defaults = _read(file)[0].get("defaults")
    for each in defaults if isinstance(defaults, list) else ():
        for key, names in each.items() if isinstance(each, dict) else [("", each)]:
            yield str(key).removeprefix("optional "), names


def _flat(tree: dict[str, Any], under: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{under}.{name}".lstrip(".")
        flat |= _flat(value, key) if value and isinstance(value, dict) else {key: value}
    return flat
