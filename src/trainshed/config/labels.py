"""What people attach to a run for review: tags, and a name in MLflow's model registry."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

MOST_TAGS, LONGEST_NAME, LONGEST_TEXT = 25, 100, 4000
_TAKEN = {
    "mlflow.runName": "Use run_name.",
    "mlflow.note.content": "Use mlflow.description.",
    **dict.fromkeys(("mlflow.parentRunId", "state", "attempt", "swept", "trials", "winner"), ""),
}


def _pairs(tags: Mapping[Any, Any], under: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tags.items():
        if isinstance(value, Mapping):
            yield from _pairs(value, f"{under}{name}.")
        elif value is not None:
            yield f"{under}{name}", value


def as_mapping(tags: list[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """By dotted names. A name in a list has the value true, and a null takes a tag away."""
    return dict.fromkeys(tags, True) if isinstance(tags, list) else dict(_pairs(tags or {}))


def _checked_tags(tags: Any) -> Any:
    tags = [tags] if isinstance(tags, str | int | float) else tags
    if isinstance(tags, list):
        if any(isinstance(tag, list | dict) for tag in tags):
            raise ValueError("must be a list of names, as in [a,b], or a mapping, as in {a:b}")
        tags = [str(tag) for tag in tags if tag is not None]
    elif not isinstance(tags, Mapping):
        return tags
    if len(named := as_mapping(tags)) > MOST_TAGS:
        raise ValueError(f"must hold at most {MOST_TAGS} tags")
    for name, value in named.items():
        if not name.strip() or len(name) > LONGEST_NAME or len(str(value)) > LONGEST_TEXT:
            raise ValueError(
                f"a tag's name has 1 to {LONGEST_NAME} characters, "
                f"and its value at most {LONGEST_TEXT:,}"
            )
        if name in _TAKEN or name.startswith("trainshed."):
            fix = _TAKEN.get(name) or "Choose another name."
            raise ValueError(f"trainshed writes the tag {name} itself. {fix}")
    return tags


def registry_problem(name: str, alias: str | None) -> str | None:
    """Narrower than MLflow's rule, which takes names that no `models:/` URI can hold."""
    if not re.fullmatch(r"\w([\w .-]{0,248}\w)?", name):
        return (
            f"{name!r} cannot name a registered model. Use letters, digits and _, "
            "with . - or spaces between them."
        )
    if alias is not None and not re.fullmatch(r"(?!latest$|v\d+$)[\w-]{1,250}", alias, re.I):
        return (
            f"{alias!r} cannot be an alias. Use letters, digits, _ and -, such as champion. "
            "MLflow keeps latest, v1, v2 and so on for itself."
        )
    return None


def name_and_alias(text: str) -> tuple[str, str | None]:
    name, at, alias = text.partition("@")
    return name, alias if at else None


def _checked_registration(text: str) -> str:
    if problem := registry_problem(*name_and_alias(text)):
        raise ValueError(problem)
    return text


def _not_a_switch(value: Any) -> Any:
    if value is True:
        raise ValueError("must be the model's name in the registry: NAME, or NAME@ALIAS")
    return None if value is False else value


Tags = Annotated[list[str] | dict[str, Any] | None, BeforeValidator(_checked_tags)]
Registration = Annotated[
    Annotated[str, AfterValidator(_checked_registration)] | None, BeforeValidator(_not_a_switch)
]
