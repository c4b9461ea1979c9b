"""A config in JSON, which has no infinity and only text for keys. A module's arguments may."""

import json
import math
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, PlainSerializer

from trainshed.config.schema import RunConfig


def _for_json(config: RunConfig) -> Any:
    """As YAML text, if JSON would change it."""
    tree = config.dump()
    return tree if _is_json(tree) else yaml.safe_dump(tree, sort_keys=False, width=math.inf)


def _is_json(node: Any) -> bool:
    if isinstance(node, dict):
        return all(isinstance(key, str) for key in node) and _is_json(list(node.values()))
    if isinstance(node, list):
        return all(map(_is_json, node))
    return not isinstance(node, float) or math.isfinite(node)


def _from_json(stored: Any) -> Any:
    try:
        return yaml.safe_load(stored) if isinstance(stored, str) else stored
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


StoredConfig = Annotated[
    RunConfig, BeforeValidator(_from_json), PlainSerializer(_for_json, when_used="json")
]


def comparable(value: Any) -> str:
    """Equal for equal settings, in whatever order. `sort_keys` alone fails on keys of two types."""
    return json.dumps(json.loads(json.dumps(value)), sort_keys=True)
