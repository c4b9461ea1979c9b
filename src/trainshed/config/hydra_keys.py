"""Hydra's own settings. Four of them apply here, and any other is refused with our equivalent."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hydra.core.override_parser.types import Override

from trainshed.config import overrides
from trainshed.config.identity import flatten, select
from trainshed.config.instantiating import RUN_FOLDER
from trainshed.errors import UserError, suggest

MODE, PARAMS = "hydra.mode", "hydra.sweeper.params"
RUN_DIR, SWEEP_DIR = "hydra.run.dir", "hydra.sweep.dir"
HONOURED = (MODE, PARAMS, RUN_DIR, SWEEP_DIR)
# Hydra fills these in for each command.
_FILLED_IN = ("runtime", "overrides", "searchpath", "job.override_dirname", "job.config_name")
_LOGS = "Leave it out: all that a run prints is in its train.log, which `trainshed logs` shows."
_EQUIVALENTS = {  # the first that fits
    "launcher": "For trials side by side, use parallel=4 or parallel=auto. For Slurm, use "
    "launcher=slurm, and for other machines, launcher=ssh.",
    "sweeper.n_trials": "Use search=optuna with search.trials.",
    "sweeper.n_jobs": "Use parallel=4 or parallel=auto.",
    "sweeper.max_batch_size": "Use parallel=4 or parallel=auto.",
    "sweeper.direction": "Use search=optuna with monitor.metric and monitor.mode=min or max.",
    "sweeper.sampler": "Use search=optuna, which samples by TPE, with search.seed.",
    "sweeper.storage": "With search=optuna, the study is in the sweep's folder: hydra.sweep.dir.",
    "sweeper.study_name": "Use search=optuna, and name it with run_name.",
    "sweeper": "A grid needs only -m. For a search, use search=optuna and search.trials, with the "
    "ranges in the command or in hydra.sweeper.params.",
    "sweep.subdir": "Leave it out: a trial's folder in hydra.sweep.dir is named by its values.",
    "job.name": "Use run_name, which ${hydra.job.name} then gives.",
    "job.chdir": "Leave it out: a run stays in the folder that you start in. For your own "
    "LightningModule, work_dir names another.",
    "job.env_set": "Set the variable in your shell. launcher.env passes it to another machine.",
    "job.env_copy": "launcher.env names the variables that go to another machine.",
    "job.config": "Build the name from the keys that you want, as in hydra.run.dir=runs/${lr}.",
    "output_subdir": "Leave it out: the config is stored as config.yaml in the run's folder.",
    "output": "Set hydra.run.dir and hydra.sweep.dir.",
    "searchpath": "Use --config-dir FOLDER, once for each folder.",
    "callbacks": "Use callbacks.NAME._target_=module.Class, for a Lightning callback.",
    **dict.fromkeys(("verbose", "job_logging", "hydra_logging"), _LOGS),
    **dict.fromkeys(("help", "hydra_help"), "Leave it out: --help is made from the YAML files."),
}
_NODES = {  # the classes that Hydra's errors name
    "Hydra": "hydra",
    "BasicSweeper": "hydra.sweeper",
    "BasicLauncher": "hydra.launcher",
    "Job": "hydra.job",
    "RunDir": "hydra.run",
    "SweepDir": "hydra.sweep",
}


@dataclass(frozen=True)
class HydraSettings:
    """As they are written, with their interpolations. What is not set is empty."""

    mode: str
    params: Mapping[str, str]
    run_dir: str
    sweep_dir: str

    @classmethod
    def of(cls, node: dict[str, Any]) -> Self:
        """From the `hydra` node that the files compose to."""
        mode, params = node["mode"], select(node, "sweeper.params") or {}
        if isinstance(mode, str) or not isinstance(params, dict):
            key = MODE if isinstance(mode, str) else PARAMS
            raise UserError(f"{key} is read before any interpolation. Write it out.")
        folders = (select(node, f"{kind}.dir") for kind in ("run", "sweep"))
        return cls(mode.name if mode else "", _as_params(params), *folders)

    def overridden(self, override: Override) -> Self:
        key, value = override.key_or_group, None if override.is_delete() else override.value()
        if key == PARAMS and isinstance(value, dict):
            return replace(self, params={**self.params, **_as_params(value)})
        if key == PARAMS and value is None:
            return replace(self, params={})
        if key == PARAMS:
            raise UserError(f"{PARAMS} takes a mapping, as in '{PARAMS}={{lr:\"1e-3,3e-4\"}}'.")
        if key.startswith(f"{PARAMS}."):
            return self._with_param(key.removeprefix(f"{PARAMS}."), override)
        if override.is_sweep_override() or isinstance(value, dict | list):
            raise UserError(f"{key} takes one value.")
        text = "" if value is None else str(value)
        if key != MODE:
            return replace(self, run_dir=text) if key == RUN_DIR else replace(self, sweep_dir=text)
        if text not in ("", "RUN", "MULTIRUN"):
            raise UserError(f"{key}={text}: is not a choice. {suggest(text, ('RUN', 'MULTIRUN'))}")
        return replace(self, mode=text)

    def _with_param(self, name: str, override: Override) -> Self:
        spelt = next((each for each in self.params if overrides.key_of(each) == name), name)
        if override.is_delete():
            return replace(self, params={k: v for k, v in self.params.items() if k != spelt})
        value, typed = override.value(), str(override.input_line).partition("=")[2]
        text = value if isinstance(value, str) else typed
        return replace(self, params={**self.params, spelt: text})


def _as_params(tree: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else overrides.write(value).replace(r"\${", "${")
        for key, value in flatten(tree).items()
    }


def folder(
    settings: HydraSettings, written: dict[str, Any], words: Sequence[str], *, sweeps: bool
) -> str:
    """What Hydra's keys make `run_dir`, unresolved. Empty if they have no say in it."""
    key, other = (SWEEP_DIR, RUN_DIR) if sweeps else (RUN_DIR, SWEEP_DIR)
    text = settings.sweep_dir if sweeps else settings.run_dir
    given = {overrides.key_of(word) for word in words}
    if other in given and not given & {key, "run_dir"}:
        kind = "a sweep" if sweeps else "a single run"
        raise UserError(f"{other} has no effect, since this is {kind}. Use {key}, or run_dir.")
    if "run_dir" in given and key not in given:
        return ""
    is_set_alike = written.get("run_dir") and (key in given) == ("run_dir" in given)
    if text and is_set_alike and "${run_dir}" not in text:
        raise UserError(f"{key} and run_dir are one setting. Give only one of them.")
    return re.sub(
        rf"\$\{{hydra[:.]{'run' if sweeps else 'sweep'}\.dir\}}",
        lambda found: (settings.run_dir if sweeps else settings.sweep_dir) or found[0],
        text,
    )


def checked_folder(path: str) -> str:
    if path.startswith(RUN_FOLDER):
        raise UserError(
            f"{path} lies inside the run, as ${{paths.log_dir}} and ${{hydra:runtime.output_dir}} "
            f"do. Begin {RUN_DIR} and {SWEEP_DIR} with another folder, such as logs/."
        )
    return path


def unused_params(settings: HydraSettings, words: Sequence[str]) -> Iterator[str]:
    """For a single run. A file may keep its grid for when -m is given, but a command may not."""
    if not settings.params:
        return
    if any(_is_under(overrides.key_of(word), [PARAMS]) for word in words):
        raise UserError(f"{PARAMS} needs a sweep: add -m, or hydra.mode=MULTIRUN.")
    if not settings.mode:
        yield f"this is a single run. To sweep {PARAMS}, add -m or hydra.mode=MULTIRUN."


def is_hydra_key(key: str) -> bool:
    return re.split("[./@]", key)[0] == "hydra"


def require_honoured(key: str) -> None:
    if key not in HONOURED and not key.startswith(f"{PARAMS}."):
        raise UserError(refusal(key))


def refusal(key: str) -> str:
    name = key.replace("/", ".").removeprefix("hydra.")
    fitting = (text for start, text in _EQUIVALENTS.items() if _is_under(name, [start]))
    typo = suggest(key, HONOURED, most=0, likeness=0.9)
    advice = typo or next(fitting, f"Of Hydra's own keys, these apply: {', '.join(HONOURED)}.")
    return f"{key} has no effect here. {advice}"


def refusals(node: dict[str, Any], usual: dict[str, Any]) -> Iterator[str]:
    """For whatever else the files have changed in the `hydra` node."""
    choices, before = node["runtime"]["choices"], usual["runtime"]["choices"]
    groups = [name for name in choices if name.startswith("hydra/")]
    groups = [name for name in groups if choices[name] != before.get(name)]
    yield from map(refusal, groups)
    passed = [*_FILLED_IN, *(name[len("hydra/") :] for name in (*groups, *HONOURED))]
    now, usually = flatten(node), flatten(usual)
    for key, value in now.items():
        if value != usually.get(key, ...) and not _is_under(key, passed):
            yield refusal(f"hydra.{key}")


def explained(reason: str) -> str | None:
    """The refusal for Hydra's error about a plugin that is not installed, or a key of one."""
    if found := re.search(r"Could not (?:find|override) '(?:\w+/)?(hydra/\w+)", reason):
        return refusal(found[1])
    if found := re.search(rf"Key '(\w+)' not in '({'|'.join(_NODES)})(?:Conf)?'", reason):
        return refusal(f"{_NODES[found[2]]}.{found[1]}")
    return refusal("hydra.searchpath") if "Overriding hydra.searchpath" in reason else None


def _is_under(key: str, parents: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)
