"""The command that this process is carrying out, as a run may record it: without a secret."""

import json
import os
import shlex
from collections.abc import Sequence
from contextvars import ContextVar

from trainshed.config.overrides import key_of, parse
from trainshed.config.secret_patterns import STARS
from trainshed.config.secrets import STAND_IN, blanked, is_secret, scrubber
from trainshed.errors import UserError

# Threads of a program may each train a run. A sweep's threads and processes read the variable.
_VARIABLE = "TRAINSHED_COMMAND"
_noted: ContextVar[str] = ContextVar("command")
_LONGEST = 5000


def note_command(words: Sequence[str]) -> None:
    """`words` begin with the verb."""
    kept, length = [], 0
    for word in words:
        kept.append(_without_secret(word)[:_LONGEST])
        if (length := length + len(kept[-1])) >= _LONGEST:
            break
    os.environ[_VARIABLE] = text = json.dumps(kept)
    _noted.set(text)


def noted_command() -> str | None:
    """Once the config is composed, when it is known which other words have led to a secret."""
    if not (text := _noted.get(os.environ.get(_VARIABLE))):
        return None
    scrub, words = scrubber(), []
    concealed = {value for name, value in os.environ.items() if name.startswith(STAND_IN)}
    for word in json.loads(text):
        key, _, value = word.partition("=")
        given = {each.strip("'\"") for each in (value, *value.split(","))}  # a sweep has several
        words.append(f"{key}={STARS}" if given & concealed - {""} else scrub(word))
    return shlex.join(["trainshed", *words]).encode(errors="replace").decode()


def _without_secret(word: str) -> str:
    key, equals, text = word.partition("=")
    if not equals or word.startswith("-"):
        return scrubber()(word)
    try:
        value = parse(word).value()
    except UserError:
        return f"{key}={STARS}"
    path = key_of(word).split(".")
    given = {path[-1]: getattr(value, "list", value)}  # the values of a sweep
    is_plain = blanked(given, ".".join(path[:-1])) == given and not is_secret(tuple(path), text)
    return scrubber()(word) if is_plain else f"{key}={STARS}"
