"""The command that trains a group again."""

import shlex
from contextlib import suppress
from typing import Any

from trainshed.config.compose import Composer
from trainshed.config.identity import flatten
from trainshed.config.paths import is_path_key
from trainshed.errors import UserError
from trainshed.runs.directory import program
from trainshed.sweeps.review.boards import Group
from trainshed.sweeps.review.entrants import Entrant
from trainshed.sweeps.review.naming import word


def repeat_command(group: Group) -> str:
    """Plain overrides where they give the same config; otherwise the run's own config.yaml."""
    run = group.middle
    words = _overrides(run) or ["--config-path", run.run.shown, "run_name=null"]
    seeds = sorted(each.tree["seed"] for each in group.runs)
    sweep = ["-m"] if len(seeds) > 1 else []
    words = ["train", *sweep, *words, "seed=" + ",".join(map(str, seeds))]
    return f"{program()} {shlex.join(words)}"


def _overrides(run: Entrant) -> list[str] | None:
    """None for a model from the user's own YAML, whose folder the run does not record."""
    paths = (key for key in run.tree if key.startswith("data.") and is_path_key(key.split(".")[-1]))
    wanted = run.settings | {key: run.tree[key] for key in (*paths, "refit", "python_path")}
    words = [word("model.name", run.tree["model.name"])]
    with suppress(UserError):
        defaults = _composed(words)
        for choice in ("data.kind", "hardware.name"):
            if choice in wanted and defaults[choice] != wanted[choice]:
                words.append(word(choice, wanted[choice]))
                defaults = _composed(words)
        words += [word(key, value) for key, value in wanted.items() if defaults.get(key) != value]
        composed = _composed(words)
        if all(composed.get(key) == value for key, value in wanted.items()):
            return words
    return None


def _composed(words: list[str]) -> dict[str, Any]:
    return flatten(Composer().config(words).dump())
