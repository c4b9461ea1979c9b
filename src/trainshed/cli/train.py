"""`trainshed train` and `trainshed preprocess`: Hydra's command line."""

import argparse
from typing import NoReturn

import yaml
from omegaconf import DictConfig, OmegaConf

from trainshed.cli.farewell import say_farewell
from trainshed.cli.help import help_page
from trainshed.config.catalog import CONF
from trainshed.config.compose import Composer, resolve
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import conceal
from trainshed.errors import UserError, suggest
from trainshed.launchers.admission import folder_for
from trainshed.launchers.checking import check
from trainshed.launchers.launch import data_so_far, dry_run, launch
from trainshed.launchers.watching import Watcher
from trainshed.runs.paths import local_path
from trainshed.sweeps.sweep import alone, make_sweep


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. --help lists the flags.")


def train(verb: str, words: list[str]) -> int:
    flags = parse_flags(words)
    composer = _composer(flags, trains=verb == "train")
    if flags.help:
        print(help_page(verb, composer, [] if flags.multirun else flags.overrides))
    elif flags.cfg or flags.info:
        print(_shown_config(composer, flags), end="")
    elif flags.multirun:
        from trainshed.cli.sweep import start_sweep

        return start_sweep(make_sweep(composer, flags.overrides))
    else:
        return start(composer.config(flags.overrides))
    return 0


def parse_flags(words: list[str]) -> argparse.Namespace:
    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", "--hydra-help", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    parser.add_argument("--config-path", "-cp", default=str(CONF))
    parser.add_argument("--config-name", "-cn", default="config")
    flags, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        key = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        raise UserError(
            f"{unknown[0]} is not a flag. Settings are written KEY=VALUE, such as {key}=...; "
            "--help lists them."
        )
    return flags


def _composer(flags: argparse.Namespace, *, trains: bool) -> Composer:
    root = local_path(flags.config_path, "--config-path")
    extra = [local_path(folder, "--config-dir") for folder in flags.config_dir]
    for folder in (root, *extra):
        if not folder.is_dir():
            raise UserError(f"The config folder {folder} does not exist.")
    return Composer(root, flags.config_name, tuple(extra), trains)


def _shown_config(composer: Composer, flags: argparse.Namespace) -> str:
    tree = composer.compose(flags.overrides, with_hydra=True)
    shown = OmegaConf.to_container(tree)
    assert isinstance(shown, dict)
    hydra = shown.pop("hydra")
    if flags.info:
        chosen = {k: v for k, v in hydra["runtime"]["choices"].items() if "hydra/" not in k}
        return _yaml({"searchpath": list(map(str, composer.folders)), "choices": chosen})
    job = resolve(DictConfig(shown)) if flags.resolve else {str(k): v for k, v in shown.items()}
    node = {"job": job, "hydra": {"hydra": hydra}, "all": {"hydra": hydra} | job}[flags.cfg]
    node = conceal(node)
    for key in flags.package.split(".") if flags.package else ():
        if not isinstance(node, dict) or key not in node:
            keys = node if isinstance(node, dict) else ()
            raise UserError(f"--package {flags.package}: there is no {key}. {suggest(key, keys)}")
        node = node[key]
    return _yaml(node)


def start(config: RunConfig) -> int:
    config = alone(config)
    if config.dry_run:
        from trainshed.launchers.listing import code_listing

        plan = dry_run(config)
        check([config], data="read", before=data_so_far(folder_for(config)))
        print(_yaml(plan | code_listing(config)), end="")
        return 0
    launched = launch(config, Watcher())
    say_farewell(launched.run)
    return launched.exit_code


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=1000)
