"""A plan says how a run's worker will be started. Making one has no side effect."""

import os
import shlex
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from trainshed.config.schema import LauncherPart, RunConfig
from trainshed.config.validation import load_part, search_also
from trainshed.hardware.choice import Choice
from trainshed.hardware.nccl import nccl_environment
from trainshed.hardware.probe import Machine, probe
from trainshed.runs.directory import RunDir

ARRIVED = "TRAINSHED_ARRIVED"


class Plan(BaseModel, frozen=True):
    launcher: str
    hardware: Choice
    command: list[str]
    env: dict[str, str]  # added to the user's own environment
    in_process: bool = False
    regroups: bool = False  # the command restarts its own workers when it gets RESTART_SIGNAL
    reason: str | None = None  # why launcher=auto chose this launcher
    host: str | None = None  # where the supervisor works, if not here
    first: list[list[str]] = []  # what a launcher runs to get there; only shown
    unknown: tuple[str, ...] = ()  # keys of `describe` that only the machine itself can decide
    # For a worker that is not the command's own child, as in a container.
    stop: list[str] | None = None  # sends the worker SIGTERM
    cleanup: list[str] | None = None  # removes what is left, however the command ended
    folders: list[str] = []  # made before the command starts, since a container mounts them
    packages: dict[str, str] = {}  # the worker's, where they are not this Python's

    def describe(self, config: RunConfig, run: RunDir) -> dict[str, Any]:
        """What `dry_run=true` prints."""
        hardware = self.hardware
        known = {
            "model": config.model.name if config.model else None,
            "data": config.data.settings.get("path") or "the built-in sample",
            "run_dir": str(run.path),
            "resumes": run.exists(),
            "launcher": self.launcher,
            **({"reason": self.reason} if self.reason else {}),
            **({"host": self.host} if self.host else {}),
            "hardware": hardware.requested,
            "trains_on": hardware.actual,
            "devices": hardware.devices,
            "batch_size": hardware.batch_size,
            "micro_batch_size": hardware.micro_batch_size,
            "precision": hardware.precision,
            "nccl": hardware.nccl,
            "env": self.env,
            "commands": [shlex.join(command) for command in (*self.first, self.command)],
            "notes": list(hardware.notes),
        }
        return known | dict.fromkeys(self.unknown, "auto")

    def unprobed(self, config: RunConfig, *notes: str) -> "Plan":
        """For a machine that could not be asked what it has: only the profile's word counts."""
        profile, hardware = config.hardware, self.hardware
        open_keys = {
            "trains_on": profile.tier != "cpu",
            "batch_size": config.batch_size == "auto" == profile.tier,
            "micro_batch_size": config.micro_batch_size == "auto" and profile.tier != "cpu",
            "precision": profile.precision == "auto" and profile.tier != "cpu",
        }
        update: dict[str, Any] = {"notes": notes}
        if profile.precision != "auto":
            update["precision"] = profile.precision
        return self.model_copy(
            update={
                "hardware": hardware.model_copy(update=update),
                "env": nccl_environment(hardware.nccl),
                "unknown": tuple(key for key, is_open in open_keys.items() if is_open),
            }
        )


@dataclass(frozen=True)
class Place:
    """Somewhere that the trials of a sweep can train."""

    launcher: LauncherPart  # the settings that send a run there
    machine: Machine | None  # None: a scheduler shares out the machines


class Launcher(Protocol):
    """What a launcher YAML names. It is built from its `Config` alone.

    It may also have `choose` (hand the run to another launcher, as `auto` does), `places` (the
    machines for a sweep), `plan_on_arrival` (the plan on the machine that the run was sent to) and
    `check_command` (where configs are checked, if the worker has other packages).
    """

    def plan(self, config: RunConfig, run: RunDir) -> Plan: ...


def has_arrived() -> bool:
    """Whether this process is the supervisor that a launcher started on another machine."""
    return ARRIVED in os.environ


def launcher_for(config: RunConfig) -> tuple[Any, str | None]:
    """The launcher, and the reason if the one that is named chose another."""
    search_also(config.python_path)
    launcher_class, settings = load_part(config.launcher, "launcher")
    launcher = launcher_class(settings)
    return launcher.choose(config) if hasattr(launcher, "choose") else (launcher, None)


def make_plan(config: RunConfig, run: RunDir) -> Plan:
    launcher, reason = launcher_for(config)
    if has_arrived() and hasattr(launcher, "plan_on_arrival"):
        return launcher.plan_on_arrival(config, run)
    return launcher.plan(config, run).model_copy(update={"reason": reason})


def places(config: RunConfig) -> list[Place]:
    """A launcher without a `places` method of its own trains on this machine."""
    ask = getattr(launcher_for(config)[0], "places", None)
    return ask(config) if ask else [Place(config.launcher, probe())]
