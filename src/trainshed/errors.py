"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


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
