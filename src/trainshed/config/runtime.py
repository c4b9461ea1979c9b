"""What `${hydra:runtime.cwd}` and its siblings give.

Hydra's resolver reads a global that belongs to the program which calls us. So the values are put
under a `hydra` key of the tree, and `${hydra:NAME}` becomes `${hydra.NAME}`.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf

from trainshed.config import overrides
from trainshed.config.catalog import GROUPS
from trainshed.config.hydra_keys import is_hydra_key
from trainshed.config.identity import flatten, select
from trainshed.config.instantiating import RUN_FOLDER
from trainshed.config.secret_patterns import Keys, map_values
from trainshed.config.secrets import scrubber
from trainshed.errors import UserError, suggest

READS_THE_COMMAND = re.compile(r"\$\{\s*hydra[:.]\s*(?:job\.override_dirname|overrides)")
_USE = re.compile(r"(?<!\\)\$\{\s*hydra[:.]\s*([\w.]*)")
_NO_NUMBERS = "A trial is known by its values, and has no number. Sweep a key: seed=range(4)."
_ADVICE = {
    "job.num": _NO_NUMBERS,
    "job.id": _NO_NUMBERS,
    "sweep": "For a folder of the trial's own, use ${hydra:runtime.output_dir}.",
}
# These say how the command is run, and not what it trains.
_NOT_IN_NAMES = ("run_dir", "dry_run", "detach")


def facts(
    written: dict[str, Any], words: Sequence[str], choices: dict[str, Any], name: str, verb: str
) -> dict[str, Any]:
    """The `hydra` node for an unresolved tree, whose root config is `name`."""
    has_name = written.get("run_name") and "job.name" not in str(written["run_name"])
    task = [_literal(word) for word in words if _may_be_shown(word)]
    return {
        "job": {
            "name": "${run_name}" if has_name else verb,
            "config_name": name,
            "override_dirname": ",".join(sorted(task)),
        },
        "overrides": {"task": task},
        "runtime": {
            "cwd": _literal(str(Path.cwd())),
            "output_dir": f"{RUN_FOLDER}logs",
            "choices": dict.fromkeys(GROUPS) | choices,
            "version": hydra.__version__,
        },
    }


def _may_be_shown(word: str) -> bool:
    key = overrides.key_of(word)
    is_about_itself = is_hydra_key(key) or key in _NOT_IN_NAMES or READS_THE_COMMAND.search(word)
    return not is_about_itself and scrubber()(overrides.shown(word)) == word


def _literal(text: str) -> str:
    return text.replace("${", r"\${")


def with_facts(written: dict[str, Any], node: dict[str, Any]) -> DictConfig:
    """A tree in which the interpolations of Hydra's node resolve."""

    def redirect(found: re.Match[str]) -> str:
        name = "runtime.output_dir" if found[1] == "run.dir" else found[1]
        is_whole = name and not name.endswith(".")  # not in ${hydra:runtime.choices.${group}}
        if is_whole and select(node, name) is ...:
            raise UserError(f"${{hydra:{name}}} has no value here. {_advice(name, flatten(node))}")
        return f"${{hydra.{name}"

    def change(_: Keys, __: Keys, value: str | int) -> Any:
        return _USE.sub(redirect, value) if isinstance(value, str) else value

    return OmegaConf.create({**map_values(written, change), "hydra": node})


def _advice(name: str, known: Iterable[str]) -> str:
    fitting = (text for start, text in _ADVICE.items() if name.startswith(start))
    usual = "Those that have one include runtime.cwd, runtime.output_dir and job.name."
    return next(fitting, "") or suggest(name, known, likeness=0.7) or usual
