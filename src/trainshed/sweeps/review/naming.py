"""Runs in words: by the settings in which they differ."""

import re
from collections.abc import Sequence
from typing import Any

from trainshed.config import overrides
from trainshed.config.paths import is_path_key
from trainshed.sweeps.review.boards import Board, partition, text_of
from trainshed.sweeps.review.entrants import Entrant

_GROUPS = {"model.name": "model", "data.kind": "data", "hardware.name": "hardware"}
_PLAIN = re.compile(r"[A-Za-z/~][\w./-]*")
_MOST_SHOWN = 6


def word(key: str, value: Any) -> str:
    return f"{_GROUPS.get(key, key)}={written(value)}"


def written(value: Any) -> str:
    """In the override grammar, without the quotes that it can do without."""
    plain = isinstance(value, str) and _PLAIN.fullmatch(value)
    if plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return str(value)
    return overrides.write(value)


def varied(board: Board) -> dict[str, list[Any]]:
    """The keys that tell the groups apart, and each group's value.

    A key is left out where it only follows from the choice of a model, a data kind or a profile.
    """
    runs = [group.middle for group in board.groups]
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    if len({text_of(run.settings) for run in runs}) < len(runs):  # other files, the same outcomes
        keys += [key for key in runs[0].tree if is_path_key(key.rpartition(".")[2])]
    swept = {key for run in runs for key in run.swept}
    kept = [key for key in keys if _varies(key, runs, alone=key in _GROUPS or key in swept)]
    kept.sort(key=lambda key: key not in _GROUPS)
    return {_GROUPS.get(key, key): [run.tree.get(key) for run in runs] for key in kept}


def _varies(key: str, runs: list[Entrant], *, alone: bool) -> bool:
    choices = partition(runs, lambda run: alone or text_of([run.settings.get(k) for k in _GROUPS]))
    return any(len({text_of(run.tree.get(key)) for run in same}) > 1 for same in choices)


def labels(board: Board) -> list[str]:
    """One for each group."""
    columns = varied(board)
    return [
        " ".join(word(key, rounded(values[index])) for key, values in columns.items())
        or word("model", group.middle.result["model"])
        for index, group in enumerate(board.groups)
    ]


def rounded(value: Any) -> Any:
    """A search draws 17 digits. The command that repeats a run has them all."""
    return float(f"{value:.4g}") if isinstance(value, float) else value


def titles(boards: Sequence[Board]) -> list[str]:
    """What sets each board apart from the others."""
    facts = [_facts(board) for board in boards]
    for source in (0, 1, 2):
        own = [each[source] for each in facts]
        keys = [key for key in own[0] if len({each.get(key) for each in own} - {None}) > 1]
        found = [" ".join(each[key] for key in keys[:_MOST_SHOWN] if key in each) for each in own]
        if len(set(found)) == len(boards) and all(found):
            break
    if len(set(found)) < len(boards) or not all(found):
        found = [f"as {board.winner.middle.name}" for board in boards]
    return found


def _facts(board: Board) -> list[dict[str, str]]:
    """What all its runs agree on: the data's keys; then also the metric; then also the content."""
    shared: list[dict[str, str]] = []
    for run in board.runs:
        found = {k: word(k, v) for k, v in run.tree.items() if k.startswith("data.")}
        found.pop("data._target_", None)
        found["metric"] = f"({board.metric})"
        found["content"] = f"(data fingerprint {run.data.fingerprint[:8]})" if run.data else ""
        shared.append(found)
    agreed = {k: v for k, v in shared[0].items() if all(each.get(k) == v for each in shared)}
    hidden = (("metric", "content"), ("content",), ())
    return [{k: v for k, v in agreed.items() if k not in names} for names in hidden]
