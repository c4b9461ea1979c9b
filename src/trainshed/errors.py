"""The errors that users are meant to read, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import SupportsInt


class UserError(ValueError):
    """Bad config or input. Printed without a traceback; the command exits 2."""


class RunError(RuntimeError):
    """A run that failed for a known cause. Printed without a traceback; the command exits 1."""


def suggest(word: str, choices: Iterable[str], most: int = 12, likeness: float = 0.5) -> str:
    """Name the choice nearest to `word`, and list the choices when they are few."""
    options = sorted(set(choices))
    folded = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(word.lower(), folded, n=1, cutoff=likeness)
    sentences = [f"Did you mean {folded[nearest[0]]}?"] if nearest else []
    if 0 < len(options) <= most:
        sentences.append(f"Choices: {', '.join(options)}.")
    return " ".join(sentences)


def some(names: Iterable[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"


def require_extra(extra: str, modules: Iterable[str], *, user: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise UserError(f"{user} needs {', '.join(missing)}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    if Path(__file__).parents[1].name == "src":
        return f"In the project's folder, run: pip install '.[{extra}]'"
    return f"Run: pip install 'trainshed[{extra}]'"  # pip reads the extra from the installed wheel
