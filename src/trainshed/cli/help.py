"""The page behind `--help`, made from the YAML files so that it cannot drift from them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from trainshed.config.catalog import CONF, GROUPS, choices, commented_keys, purpose
from trainshed.config.compose import Composer
from trainshed.config.overrides import write
from trainshed.config.secrets import conceal

INTRODUCTION = {
    "train": """\
Train a model, or resume the run that run_dir holds.

  {program} model=tft hardware=l4              the built-in sample
  {program} data.path=bars.csv epochs=10       your own bars
  {program} -m model=tft,cfc lr=1e-3,3e-4      a sweep
  {program} -m search=optuna parallel=auto     a search
  {program} hardware=l4 dry_run=true           check, and print the plan
  {program} model=cfc data=table --help        this page, for those choices""",
    "preprocess": """\
Prepare data ahead of time, so that training starts from the cache.

  {program} data.path=bars.csv""",
}
FLAGS = """\
Flags
  -m, --multirun      sweep over a,b,c  range(1,4)  glob(*); a search also takes interval(0,1)
  --cfg job           print the config; --resolve fills in ${...}, --package KEY picks a part
  --config-dir DIR    also find groups and _target_ classes in DIR
  --config-path DIR   take config.yaml, or --config-name, from DIR: a run's folder repeats the run
  --info              print the search path and the groups' choices

Runs go under $TRAINSHED_OUTPUTS (./outputs). `trainshed --help` lists the other verbs."""


def help_page(verb: str, composer: Composer, words: Sequence[str]) -> str:
    tree = composer.compose(words, with_hydra=True)
    chosen = dict(tree.hydra.runtime.choices)
    values = conceal({k: v for k, v in OmegaConf.to_container(tree).items() if k != "hydra"})  # type: ignore[union-attr, misc]
    program = "python train.py" if Path(sys.argv[0]).name == "train.py" else f"trainshed {verb}"
    parts = [INTRODUCTION[verb].format(program=program), "Groups (* is chosen)"]
    for group in GROUPS:
        files = choices(group, composer.folders)
        rows = [
            (f"{'*' if name == chosen.get(group) else ' '} {group}={name}", purpose(path))
            for name, path in files.items()
        ]
        parts.append(_columns(rows, indent=""))
    parts += ["Keys", _keys(CONF / "config.yaml", "", values)]
    explained_in = chosen | {"hardware": "auto"}
    for group in ("model", "data", "hardware", "launcher", "search"):
        if path := choices(group, composer.folders).get(explained_in.get(group, "")):
            is_global = "@package _global_" in path.read_text()
            parts.append(_keys(path, "" if is_global else f"{group}.", values))
    return "\n\n".join(filter(None, [*parts, FLAGS]))


def _keys(path: Path, prefix: str, values: dict[str, Any]) -> str:
    rows = []
    for key, comment in commented_keys(path).items():
        value: Any = values
        for word in (prefix + key).split("."):
            value = (value or {}).get(word)
        rows.append((f"{prefix}{key}={write(value).replace(chr(34), '')}", comment))
    return _columns(rows, indent="  ")


def _columns(rows: list[tuple[str, str]], indent: str) -> str:
    return "\n".join(f"{indent + left:<32} {right}" for left, right in rows)
