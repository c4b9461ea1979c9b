"""Swept keys that other settings read with `${...}`.

A search keeps resolved configs and composes nothing again. So it finds out beforehand which of
their values follow such a key, and sets those itself.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

from trainshed.config.identity import flatten
from trainshed.config.runtime import READS_THE_COMMAND
from trainshed.config.schema import RunConfig, is_module
from trainshed.config.validation import validate

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value


def referred_to(tree: dict[str, Any]) -> set[str]:
    """Of an unresolved tree. Aliases are kept in step without Hydra; a file may set anything."""
    model = {} if is_module(tree.get("model")) else tree.get("model") or {}
    aliases = {f"model.{alias}" for alias in model.get("aliases") or ()}
    text = str([value for key, value in flatten(tree).items() if key not in aliases])
    names = re.findall(r"\$\{(?:oc\.(?:select|dict\.\w+):)?\s*\.*([\w.]+)\s*[,}\[]", text)
    if READS_THE_COMMAND.search(text):
        names += tree
    return {*names, *(f"model.{key}" for key in model.get("readers") or ())}


def is_among(key: str, names: set[str]) -> bool:
    """A reference may be relative, or name a mapping that holds the key."""
    return any(f".{name}." in f".{key}." for name in names)


def followers(composed: list[tuple[Any, RunConfig]]) -> list[Place] | None:
    """Where configs that were composed for several values of one key hold that value.

    None if they also differ in another way, as when the value is part of a text or picks another.
    """
    trees = [(value, dict(_leaves(config.dump()))) for value, config in composed]
    first = trees[0][1]
    places = {place for _, tree in trees for place in tree if tree[place] != first.get(place, ...)}
    is_exact = all(tree.keys() == first.keys() for _, tree in trees) and all(
        tree[place] == value for value, tree in trees for place in places
    )
    return [place for place in first if place in places] if is_exact else None


def values_at(config: RunConfig, places: list[Place]) -> dict[Place, Any]:
    return {place: value for place, value in _leaves(config.dump()) if place in places}


def with_values(config: RunConfig, values: Mapping[Place, Any]) -> RunConfig:
    if not values:
        return config
    tree = copy.deepcopy(config.dump())
    for (*parents, last), value in values.items():
        reduce(getitem, parents, tree)[last] = value  # type: ignore[arg-type, index]
    return validate(RunConfig, tree)


def _leaves(node: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if not isinstance(node, dict | list):
        yield place, node
        return
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _leaves(item, (*place, key))
