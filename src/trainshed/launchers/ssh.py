"""`launcher=ssh`: the supervisor and the worker run detached on another machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from trainshed.config.paths import is_here, local_paths
from trainshed.config.schema import RunConfig
from trainshed.errors import UserError
from trainshed.hardware.probe import Machine
from trainshed.launchers.local import Local, choose_for, worker_command
from trainshed.launchers.plan import Place, Plan
from trainshed.launchers.remote.environment import environment_folder
from trainshed.launchers.remote.host import Host
from trainshed.launchers.remote.job import Errand, Sender, Unreachable
from trainshed.launchers.remote.replica import Replica
from trainshed.launchers.remote.site import HostSettings, Site, variables
from trainshed.launchers.remote.survey import Survey, survey
from trainshed.launchers.remote.upload import send_inputs
from trainshed.runs.directory import RunDir

HOST_VARIABLE = "TRAINSHED_GPU_HOST"
SURVEY_SECONDS = 30  # one answer serves all the trials that a sweep checks

_surveys: dict[tuple[Host, str], tuple[float, Survey]] = {}


class Ssh(Sender):
    class Config(HostSettings):
        host: str | list[str] | None = None
        patience: float = Field(600, ge=0)

        @property
        def hosts(self) -> list[str]:
            named = [self.host] if isinstance(self.host, str) else self.host
            return named or os.environ.get(HOST_VARIABLE, "").replace(",", " ").split()

    def __init__(self, config: Config) -> None:
        self.config = config

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        variables(config, self.config.env)
        try:
            host, found = self._first_that_answers()
        except Unreachable as error:
            if not config.dry_run:
                raise
            return self._plan_blindly(config, run, str(error))
        return self._plan(config, run, host, found)

    def _plan(self, config: RunConfig, run: RunDir, host: Host, found: Survey) -> Plan:
        hardware = choose_for(config, run, found.machine)
        workdir, settings = found.workdir, self.config
        built = f"{environment_folder(workdir, settings.requirements)}/venv/bin/python"
        there = RunDir(Path(workdir, "runs", run.path.name))
        worker = worker_command(there, 1 if config.folds else hardware.devices)[1:]
        sent = [(path, "data") for path in local_paths(config) if is_here(path)]
        return Plan(
            launcher="ssh",
            host=host.name,
            hardware=hardware,
            first=[["rsync", path, f"{host.name}:{workdir}/{kind}/"] for path, kind in sent],
            command=[*host.ssh_command(), settings.python or built, *worker],
            env=hardware.environment(),
        )

    def _plan_blindly(self, config: RunConfig, run: RunDir, problem: str) -> Plan:
        """A dry run is also for a machine that has not been rented yet."""
        lenient = config.hardware.model_copy(update={"strict": False})
        guess = Survey(self.config.workdir, Machine(cores=1, memory_mib=0))
        plan = self._plan(
            config.model_copy(update={"hardware": lenient}), run, self._hosts()[0], guess
        )
        return plan.unprobed(config, problem)

    def places(self, config: RunConfig) -> list[Place]:
        """The hosts of the pool that answer."""
        answers = self._ask_all()
        return [
            Place(config.launcher.model_copy(update={"host": host.name}), found.machine)
            for host, found in answers.items()
        ]

    def send(self, config: RunConfig, run: RunDir, errand: Errand) -> None:
        host = replace(self._first_that_answers()[0], interrupted=errand.interrupted)
        site = Site.prepare(host, self.config, config, errand)
        there = send_inputs(host, site.workdir, config, errand)
        errand.say(f"Starting on {host.name}, in {site.folder_of(run)}")
        folder = site.send_run(run)
        Replica.record_at(run, "ssh", site, folder, patience=self.config.patience)
        start_at(site, folder, there, run, variables(config, self.config.env))

    def plan_on_arrival(self, config: RunConfig, run: RunDir) -> Plan:
        return Local(Local.Config()).plan(config, run)

    def _hosts(self) -> list[Host]:
        if not self.config.hosts:
            raise UserError(
                f"launcher=ssh needs a host: add launcher.host=NAME, or set {HOST_VARIABLE}. "
                "NAME is what you type after ssh."
            )
        return list(map(self.config.reach, dict.fromkeys(self.config.hosts)))

    def _first_that_answers(self) -> tuple[Host, Survey]:
        return next(iter(self._ask_all().items()))

    def _ask_all(self) -> dict[Host, Survey]:
        def ask(host: Host) -> Survey | Unreachable:
            try:
                return recent_survey(host, self.config.workdir)
            except Unreachable as error:
                return error

        with ThreadPoolExecutor() as threads:
            answers = dict(zip(hosts := self._hosts(), threads.map(ask, hosts), strict=True))
        if found := {host: each for host, each in answers.items() if isinstance(each, Survey)}:
            return found
        raise Unreachable("\n".join(map(str, answers.values())))


def start_at(site: Site, folder: str, config: RunConfig, run: RunDir, env: dict[str, str]) -> None:
    """A job that is refused is forgotten; one whose answer was lost may be running."""
    try:
        replace(site, host=replace(site.host, interrupted=lambda: False)).start(folder, config, env)
    except Unreachable:
        return
    except Exception:
        run.away_file.unlink()
        raise


def recent_survey(host: Host, workdir: str) -> Survey:
    known = _surveys.get((host, workdir))
    if known is None or time.monotonic() - known[0] > SURVEY_SECONDS:
        known = _surveys[host, workdir] = (time.monotonic(), survey(host, workdir))
    return known[1]
