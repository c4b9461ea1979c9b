"""Keep secrets out of logs, run directories and MLflow.

A secret is the value of a key or an environment variable that is named like one, or the
credentials in a URL. In a config it is replaced by a reference to an environment variable.
"""

import itertools
import os
import re
from collections.abc import Callable
from typing import Any

from trainshed.config.errors import UserError

_NAME = (
    r"(?:token|secrets?|passw(?:or)?ds?|(?:api|access|private|secret)_?keys?|credentials"
    r"|webhook|auth|authorization)"
)
SECRET_NAME = re.compile(rf"(?:^|_){_NAME}(?:_url|_id)?$|PASSWORD$", re.IGNORECASE)
URL_SECRET = re.compile(
    r"(?<=://)(?:[^/\s:@]*:(?!\d+/)[^\s@]+|[^/\s:@]{20,})(?=@)"  # user:password@, or a token@
    r"|(?<=[?&])[\w-]*(?:token|sig|signature|key|secret|password|credential)=[^&\s'\"]+"
    r"|(?:(?<=hooks\.slack\.com/)|(?<=/api/webhooks/))[\w/-]+",
    re.IGNORECASE,
)
ASSIGNMENT = re.compile(rf"({_NAME}['\"]?\s*[=:]\s*['\"]?)(?!\$\{{)[^\s'\",)]{{6,}}", re.IGNORECASE)
REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
SHORTEST = 6  # shorter values, such as "true", would blank out ordinary words
UNMISTAKABLE = 12


def _from_environment() -> dict[str, str]:
    """Secret values, longest first, and the variables that hold them."""
    found = {
        value: name
        for name, value in os.environ.items()
        if len(value) >= SHORTEST
        and (SECRET_NAME.search(name) or name.startswith("TRAINSHED_SECRET_"))
    }
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def scrubber() -> Callable[[str], str]:
    """A function that blanks out the secrets in a text."""
    values = list(_from_environment())

    def scrub(text: str) -> str:
        text = URL_SECRET.sub("***", text)
        for value in values:
            text = text.replace(value, "***")
        return ASSIGNMENT.sub(r"\1***", text)

    return scrub


def conceal(tree: dict[str, Any]) -> dict[str, Any]:
    """Replace each secret by a reference, and put it in the environment for the worker."""
    known = _from_environment()

    def hide(path: tuple[str, ...], text: str) -> str:
        if REFERENCE.fullmatch(text) or not _is_secret(path, text, known):
            return text
        name = known.get(text) or _free_variable(path, text)
        os.environ[name] = text
        return f"${{oc.env:{name}}}"

    return _map_text(tree, hide)


def blanked(tree: dict[str, Any], under: str) -> dict[str, Any]:
    """The settings under a key, with stars for what `conceal` would take out."""
    known = _from_environment()
    return _map_text(
        tree, lambda path, text: "***" if _is_secret(path, text, known) else text, (under,)
    )


def _is_named_as_secret(path: tuple[str, ...]) -> bool:
    key = next((word for word in reversed(path) if not word.isdigit()), "")
    return SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key)) is not None


def _is_secret(path: tuple[str, ...], text: str, known: dict[str, str]) -> bool:
    if _is_named_as_secret(path) or URL_SECRET.search(text):
        return True
    if path[-1] == "_target_":
        return False
    # A weak password such as "postgres" may be a word of the config by chance.
    if "callbacks" in path or "features" in path:
        return any(value in text for value in known)
    return any(value in text for value in known if len(value) >= UNMISTAKABLE)


def _free_variable(path: tuple[str, ...], text: str) -> str:
    """Numbered when the trials of a sweep give one key several values."""
    stem = re.sub(r"\W", "_", "_".join(("TRAINSHED_SECRET", *path))).upper()
    names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if os.environ.get(name, text) == text)


def reveal(tree: dict[str, Any]) -> dict[str, Any]:
    """Undo `conceal`, from the environment."""

    def show(path: tuple[str, ...], text: str) -> str:
        if not (reference := REFERENCE.fullmatch(text)):
            return text
        if reference[1] not in os.environ:
            raise UserError(
                f"{'.'.join(path)} is a secret, so the run did not store it. "
                f"Give it again, or set {reference[1]}."
            )
        return os.environ[reference[1]]

    return _map_text(tree, show)


def _map_text(
    node: Any, change: Callable[[tuple[str, ...], str], str], path: tuple[str, ...] = ()
) -> Any:
    if isinstance(node, dict):
        return {key: _map_text(value, change, (*path, str(key))) for key, value in node.items()}
    if isinstance(node, list):
        return [_map_text(value, change, (*path, str(i))) for i, value in enumerate(node)]
    if type(node) is int and path[-1].lower().endswith("password"):  # a token may be an index
        node = str(node)
    return change(path, node) if isinstance(node, str) else node
