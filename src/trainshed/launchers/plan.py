"""Build the launcher that a config names, and ask it what it would do."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainshed.config.schema import RunConfig
from trainshed.config.validation import extend_import_path, load_part
from trainshed.contract.launcher import Choosing, Launcher, Place, Placing, Plan, Sending
from trainshed.hardware.probe import probe
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import Data
from trainshed.supervisor.checks import DataCheck, check_configs


def launcher_for(config: RunConfig) -> tuple[Launcher, str | None]:
    """The launcher, and the reason if the one that is named chose another."""
    extend_import_path(config.python_path)
    launcher_class, settings = load_part(config.launcher, "launcher")
    launcher = launcher_class(settings)
    return launcher.choose(config) if isinstance(launcher, Choosing) else (launcher, None)


def launcher_on_host(config: RunConfig) -> Launcher:
    """For a run that was sent to this machine: its plans start the worker here."""
    launcher, _ = launcher_for(config)
    return _OnHost(launcher) if isinstance(launcher, Sending) else launcher


@dataclass(frozen=True)
class _OnHost:
    sender: Sending

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        return self.sender.plan_on_host(config, run)


def make_plan(config: RunConfig, run: RunDir) -> Plan:
    launcher, reason = launcher_for(config)
    return launcher.plan(config, run).model_copy(update={"reason": reason})


def places(config: RunConfig) -> list[Place]:
    launcher, _ = launcher_for(config)
    if isinstance(launcher, Placing):
        return launcher.places(config)
    return [Place(config.launcher, probe())]


def check(configs: Sequence[RunConfig], data: DataCheck, before: Data | None = None) -> None:
    """`check_configs`, for configs that share a launcher."""
    check_configs(launcher_for(configs[0])[0], configs, data, before)
