"""Which file, or which ready-made array, a caption's image name stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from trainshed.workloads.captioning.collection import Split, split_named_in
from trainshed.workloads.captioning.images import SUFFIXES, Unusable


class Finder:
    """Names are often written on another machine: with its folders, its slashes and its case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for name in names:
            *folders, last = _parts(name)
            self._by_stem[_stem(last)].append(name)
            self._folders.update(folders[-1:])

    def find(self, name: str, split: Split | None = None) -> str:
        wanted = _parts(name)
        matches = self._by_stem.get(_stem(wanted[-1]), [])
        if len(wanted) > 1 and wanted[-2] in self._folders:  # dogs/1.jpg is not cats/1.jpg
            matches = [match for match in matches if _parts(match)[-2:-1] == wanted[-2:-1]]
        if len(matches) > 1:
            merits = {match: _merit(match, wanted, split) for match in matches}
            best = max(merits.values())
            matches = [match for match in matches if merits[match] == best]
        if len(matches) != 1:
            raise Unusable("named like several files" if matches else "not found")
        return matches[0]


def _parts(name: str) -> list[str]:
    return re.split(r"[/\\]+", unicodedata.normalize("NFC", name).casefold())


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    stem = stem if dot + suffix in SUFFIXES else name
    return stem.lstrip("0") if stem.isdecimal() else stem  # COCO pads its ids; spreadsheets do not


def _merit(match: str, wanted: list[str], split: Split | None) -> tuple[int, bool]:
    """How many parts agree, counted from the end; and whether it lies in its split's folder."""
    parts = _parts(match)
    same = [ours == theirs for ours, theirs in zip(parts[::-1], wanted[::-1], strict=False)]
    nearest = next(filter(None, map(split_named_in, reversed(parts[:-1]))), None)
    in_split = split is not None and split == nearest
    return [*same, False].index(False), in_split
