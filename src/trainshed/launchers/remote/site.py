"""A host that is ready to train: the code, an environment and the run's folder are there."""

import hashlib
import json
import os
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import Field, field_validator

from trainshed.config.parts import Settings
from trainshed.config.paths import absolute
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import REFERENCE, REFERRED_TO, references_in
from trainshed.errors import RunError, UserError
from trainshed.launchers.remote.environment import build_python, find_python
from trainshed.launchers.remote.host import Host, last_line, survey
from trainshed.launchers.remote.job import SendContext, Unreachable
from trainshed.launchers.remote.snapshot import freeze
from trainshed.launchers.remote.upload import send_code
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import slug

ENTRY_POINT = "trainshed.launchers.remote.entry_point"


class HostSettings(Settings):
    """What the launchers that work over ssh have in common."""

    ssh_config: str | None = None
    workdir: str = Field("trainshed-work", min_length=1)
    python: str | None = Field(None, min_length=1)
    requirements: list[str] = Field([])
    env: list[str] = Field([])
    patience: float = Field(600, ge=0)

    @field_validator("requirements")
    @classmethod
    def _hold_no_secret(cls, lines: list[str]) -> list[str]:
        if any(map(REFERENCE.search, lines)):
            raise ValueError("holds a secret. Put it into pip's config on the host instead")
        return lines

    @field_validator("env")
    @classmethod
    def _are_names(cls, names: list[str]) -> list[str]:
        if not all(name.isidentifier() and name.isascii() for name in names):
            raise ValueError("must list the names of variables, without their values")
        return names

    def reach(self, name: str) -> Host:
        if not re.fullmatch(r"[\w\[][\w.@:%\[\]/+-]*", name):
            raise UserError(
                f"{name!r} is not a host's name. Give what you type after ssh, such as "
                "user@gpubox; a port, key or jump host belongs in your ssh config, or write "
                "ssh://user@gpubox:2222."
            )
        return Host(name, self.ssh_config and absolute("path", self.ssh_config))


@dataclass(frozen=True)
class Site:
    host: Host
    workdir: str
    python: str
    code: str

    @classmethod
    def prepare(
        cls, host: Host, settings: HostSettings, config: RunConfig, context: SendContext
    ) -> Self:
        workdir = survey(host, settings.workdir).workdir
        if host.run(f"mkdir -p {shlex.quote(workdir)} && test -w {shlex.quote(workdir)}").code:
            raise UserError(f"{workdir} is not writable on {host.name}. Set launcher.workdir.")
        if settings.python:
            python = find_python(host, settings.python)
        else:
            python = build_python(host, workdir, settings.requirements, context)
        return cls(
            host, workdir, python, send_code(host, workdir, freeze(config, context), context)
        )

    def command(self, *words: str) -> str:
        """A shell command that runs our Python on the copy of the code."""
        # Relative, since PYTHONPATH cannot hold a colon.
        source = shlex.quote(f"{self.code.removeprefix(self.workdir + '/')}/src")
        workdir = shlex.quote(self.workdir)
        return (
            f"(cd {workdir} && export TRAINSHED_OUTPUTS={workdir}"
            f' PYTHONPATH={source}"${{PYTHONPATH:+:$PYTHONPATH}}" && '
            f"exec {shlex.join([self.python, '-P', *words])})"
        )

    def call(self, module: str, verb: str, folder: str, request: object = None) -> Any:
        """Call a verb of `module`. The request is piped, since it may hold secrets."""
        command = self.command("-m", module, verb, folder)
        done = self.host.run(f"printf %s {shlex.quote(json.dumps(request))} | {command}")
        if not done.code:
            return json.loads(last_line(done.text))
        last = last_line(done.errors)
        if done.code == 2 and done.text:
            raise UserError(f"On {self.host.name}: {done.text.strip()}")
        if last.startswith(("ModuleNotFoundError", "ImportError")) or "option: -P" in done.errors:
            raise UserError(
                f"{self.python} on {self.host.name} cannot run trainshed ({last}). It must be "
                "Python 3.11 or newer, with trainshed's requirements. Or leave launcher.python "
                "unset, to have an environment built."
            )
        raise RunError(f"The job did not start on {self.host.name}:\n{done.errors.strip()}")

    def folder_of(self, run: RunDir) -> str:
        key = os.fsencode(f"{run.status().id} {run.path}")  # a copy of a run has the same id
        return f"{self.workdir}/runs/{slug(run.path.name)}-{hashlib.sha256(key).hexdigest()[:12]}"

    def send_run(self, run: RunDir) -> None:
        """Make the run's folder there equal to ours. Nothing outside that folder is deleted."""
        folder = self.folder_of(run)
        quoted, vacate = shlex.quote(folder), self.command("-m", ENTRY_POINT, "vacate", folder)
        self.host.check(f"mkdir -p {quoted}; if [ -e {quoted}/status.json ]; then {vacate}; fi")
        ours = [f"--include=/{name}{below}" for name in run.own_names() for below in ("", "/**")]
        options = ["--checksum", "--delete", "--exclude=.*", *ours, "--exclude=*"]
        self.host.push(run.path, folder, *options)

    def start(self, run: RunDir, config: RunConfig, env: dict[str, str]) -> None:
        """Start a detached supervisor for a job that is on record. No stop interrupts this."""
        site = replace(self, host=replace(self.host, interrupted=lambda: False))
        request = {"config": config.dump(), "env": env}
        try:
            site.call(ENTRY_POINT, "start", self.folder_of(run), request)
        except Unreachable:
            return  # only the answer may be lost, so the job stays on record
        except Exception:
            run.remote_file.unlink()
            raise


def variables(config: RunConfig, names: list[str]) -> dict[str, str]:
    """The secrets that the config refers to, and the variables that the user has listed."""
    if unset := [name for name in names if name not in os.environ]:
        raise UserError(f"launcher.env lists {', '.join(unset)}, which is not set here.")
    referred = references_in(config.dump())
    values = {name: os.environ[name] for name in (*referred, *names) if name in os.environ}
    return values | ({REFERRED_TO: " ".join(referred)} if referred else {})
