"""From overrides to a validated config.

Hydra's compose API does the work. `@hydra.main` would exit 1 on a typo, create folders for a dry
run, and run all the trials of a sweep in one process.
"""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainshed.config import lightning, overrides
from trainshed.config.aliases import expand_aliases
from trainshed.config.catalog import CONF, choices, keys_of_class
from trainshed.config.groups import choice_of, optimizer_as_partial, rechosen, search_path
from trainshed.config.identity import select
from trainshed.config.paths import absolute, holds_any, own_modules, with_absolute_paths
from trainshed.config.references import keep_references, trace_environment
from trainshed.config.schema import RunConfig, is_module
from trainshed.config.secrets import conceal, scrubber
from trainshed.config.validation import collect_problems, refuse, validate
from trainshed.errors import UserError

YAML_FILES = ("*.yaml", "*/*.yaml", "*/*/*.yaml")
_HYDRA_IN_USE = threading.Lock()


@dataclass(frozen=True)
class Composer:
    """Where the YAML files are: Hydra's --config-path, --config-name and --config-dir."""

    root: Path = CONF
    name: str = "config"
    extra: tuple[Path, ...] = ()
    trains: bool = True  # False for `trainshed preprocess`

    @property
    def folders(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.root, *self.extra, CONF)))

    def options(self, group: str) -> list[str]:
        return list(choices(group, self.folders))

    def config(self, words: Sequence[str]) -> RunConfig:
        composed = self.compose([*words] if self.trains else ["mlflow.enabled=false", *words])
        tree = resolve(composed)
        if is_module(tree.get("model")):
            tree = self._for_module(tree, unresolved(composed), words)
        return self._finish(tree if self.trains else tree | {"model": None}, Path.cwd())

    def compose(self, words: Sequence[str], *, with_hydra: bool = False) -> DictConfig:
        """The composed tree, with its interpolations unresolved."""
        groups, values = self._parse(words)
        chosen = [str(group.input_line) for group in groups]
        texts = self._texts()
        tree = _of_groups(self, tuple(chosen), texts)
        if is_module(unresolved(tree).get("model")):
            chosen += _groups_of_module(self, tuple(chosen), texts)
            tree = _of_groups(self, tuple(chosen), texts)
            values += map(overrides.parse, lightning.also_for_trainer(words, unresolved(tree)))
        refuse(overrides.unknown_keys(values, unresolved(tree)))
        values = expand_aliases(values, unresolved(tree))
        if with_hydra or (updated := _updated(tree, values)) is None:
            updated = self._hydra([*chosen, *map(_as_word, values)], with_hydra)
        written = unresolved(updated)
        if is_module(written.get("model")) and "optimizer" in lightning.keys_read_by(written):
            partial = optimizer_as_partial(written.get("optimizer"))
            OmegaConf.update(updated, "optimizer", partial, merge=False, force_add=True)
        return updated

    def amend(self, stored: RunConfig, words: Sequence[str]) -> RunConfig:
        """A run's stored config with overrides on top."""
        groups, values = self._parse(words)
        tree = stored.dump()
        if is_module(tree["model"]):  # its interpolations were resolved when it was stored
            refuse(lightning.unread_keys(tree, lightning.given_keys(words)))
        for group in groups:
            if (key := group.key_or_group) not in tree:
                raise UserError(f"{group.input_line} cannot be applied to a run that exists.")
            chosen = resolve(self._hydra([str(group.input_line)]))[key]
            tree[key] = rechosen(key, tree[key], chosen)
        refuse(overrides.unknown_keys(values, _with_newer_keys(tree)))
        with _readable_errors():
            for override in expand_aliases(values, tree):
                _apply(override, tree)
        tree = keep_references(tree)
        # A run is resumed from anywhere, and a folder that is listed gets sent as its code.
        here = holds_any(Path.cwd(), own_modules(tree))
        return self._finish(tree, Path.cwd() if here else None)

    def _for_module(
        self, tree: dict[str, Any], written: dict[str, Any], words: Sequence[str]
    ) -> dict[str, Any]:
        """Refuse the root keys that would do nothing, and drop those that the user added."""
        given, read = lightning.given_keys(words), lightning.keys_read_by(written)
        usual = unresolved(_of_groups(self, (), self._texts()))
        if "debug" not in given:  # whose presets are for any model
            given |= {key for key in lightning.OPTIMISER_KEYS if written.get(key) != usual.get(key)}
        for part in ("data", "model"):
            if select(written, f"{part}.batch_size") == "${batch_size}":
                tree[part]["batch_size"] = "auto"  # the root key counts all devices
        trainer = written.get("trainer")
        if isinstance(trainer, dict) and trainer.get("max_epochs") in ("${epochs}", None):
            is_limited = trainer.get("max_steps") not in (None, -1) or trainer.get("max_time")
            if "epochs" not in given and tree["epochs"] == usual["epochs"]:
                most = max(tree["epochs"], tree["trainer"].get("min_epochs") or 0)
                tree["trainer"]["max_epochs"] = -1 if is_limited else most  # -1 as a plain Trainer
        tree = lightning.without_unused_parts(tree, words)
        refuse(lightning.unread_keys(tree, given - read))
        # The module has its copy of those two, which may be the user's own groups.
        own = (read | {"paths"}) - set(RunConfig.model_fields) | {"optimizer", "scheduler"}
        return {key: value for key, value in tree.items() if key not in own}

    def _texts(self) -> tuple[tuple[Path, bytes], ...]:
        files = (file for each in self.folders for name in YAML_FILES for file in each.glob(name))
        return tuple((file, file.read_bytes()) for file in files if file.is_file())

    def _parse(self, words: Sequence[str]) -> tuple[list[Override], list[Override]]:
        """The choices of groups, and the values of keys."""
        groups, values, problems = [], [], list[str]()
        for word in words:
            with collect_problems(problems):
                override = overrides.single(word)
                key, value = override.key_or_group, override.value()
                if not (options := self.options(key)) or isinstance(value, dict):
                    values.append(override)
                else:
                    root_file = (self.root / self.name).with_suffix(".yaml")
                    groups.append(choice_of(override, options, root_file))
        if problems:
            unknown = overrides.unknown_keys(values, unresolved(self._hydra([])), top_only=True)
            refuse([*problems, *unknown])
        return groups, values

    def _hydra(self, words: list[str], with_hydra: bool = False) -> DictConfig:
        with search_path(self.folders) as (first, *rest), _own_hydra(first), _readable_errors():
            search = overrides.write([f"file://{folder}" for folder in rest])
            return hydra.compose(self.name, [*words, f"hydra.searchpath={search}"], with_hydra)

    def _finish(self, tree: dict[str, Any], cwd: Path | None) -> RunConfig:
        """Make the config independent of this shell: no relative path, and no secret."""
        if is_module(tree.get("model")):
            tree = lightning.with_root_keys(tree)
        tree = with_absolute_paths(tree)
        launcher = tree.get("launcher")
        if isinstance(launcher, dict) and isinstance(launcher.get("ssh_config"), str):
            launcher["ssh_config"] = absolute("path", launcher["ssh_config"])
        if isinstance(launcher, dict) and isinstance(launcher.get("include"), list):
            launcher["include"] = [absolute("path", str(text)) for text in launcher["include"]]
        config = validate(RunConfig, conceal(tree))
        folders = [absolute("path", folder) for folder in config.python_path]
        if (modules := own_modules(tree)) or config.work_dir:
            cwd = Path(config.work_dir) if config.work_dir else cwd
            projects = (each.parent for each in self.extra if holds_any(each.parent, modules))
            folders += [str(folder) for folder in (cwd, *self.extra, *projects) if folder]
        return config.model_copy(update={"python_path": list(dict.fromkeys(folders))})


def _with_newer_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """A run that was stored before a key was added to its YAML can still be given that key."""
    tree = dict(stored)
    for group in ("model", "data", "launcher"):
        if part := stored[group]:
            tree[group] = keys_of_class(group, str(part.get("_target_"))) | part
    return tree


@lru_cache(maxsize=32)
def _of_groups(composer: Composer, chosen: tuple[str, ...], _texts: object) -> DictConfig:
    """Hydra takes a fifth of a second, and a sweep's trials share their groups."""
    return composer._hydra(list(chosen))


@lru_cache(maxsize=32)
def _groups_of_module(composer: Composer, chosen: tuple[str, ...], _texts: object) -> list[str]:
    """A LightningModule has other defaults, and no data unless some was chosen."""
    made = composer._hydra(list(chosen), with_hydra=True).hydra.runtime.choices
    words = ["workload=lightning"] if "workload" in made else []  # a stored config has no groups
    is_default = made.get("data") == "bars" and "data" not in map(overrides.key_of, chosen)
    return [*words, "~data"] if is_default else words


def _updated(tree: DictConfig, values: list[Override]) -> DictConfig | None:
    """What Hydra makes of `++KEY=VALUE`, without composing again. None leaves it to Hydra."""
    if any(each.is_delete() or each.package is not None for each in values):
        return None
    tree = copy.deepcopy(tree)
    try:
        for each in values:
            OmegaConf.update(tree, each.key_or_group, each.value(), merge=True, force_add=True)
    except OmegaConfBaseException:
        return None
    return tree


@contextmanager
def _own_hydra(root: Path) -> Iterator[None]:
    """Initialise Hydra, setting aside that of a program which calls us from its own Hydra app."""
    with _HYDRA_IN_USE:
        theirs = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(root), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = theirs


@contextmanager
def _readable_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        reason = str(error).split("\n\nConfig search path")[0].split("\n    full_key")[0].strip()
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise UserError(scrubber()(f"The config cannot be composed: {reason}{cause}")) from None


def unresolved(tree: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(tree))


def resolve(tree: DictConfig) -> dict[str, Any]:
    with _readable_errors():
        return keep_references(trace_environment(tree))


def _as_word(override: Override) -> str:
    """Keys were checked already, so those under an open mapping need no `+`."""
    word = str(override.input_line)
    return word if override.is_delete() else "++" + word.lstrip("+")


def _apply(override: Override, tree: dict[str, Any]) -> None:
    """By hand, since stored text must not be read for interpolations a second time."""
    node: Any = tree
    *parents, last = override.key_or_group.split(".")
    for word in parents:
        key = int(word) if isinstance(node, list) else word
        if isinstance(node, dict) and not isinstance(node.get(word), dict | list):
            node[word] = {}
        node = node[key]
    if isinstance(node, dict) and override.is_delete():
        node.pop(last, None)
    else:
        value = trace_environment(OmegaConf.create({"value": override.value()}))["value"]
        node[int(last) if isinstance(node, list) else last] = value
