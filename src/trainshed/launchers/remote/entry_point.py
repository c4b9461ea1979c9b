"""What is run on an ssh host: `python -m ... VERB FOLDER`, with JSON in and out."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from trainshed.config.schema import RunConfig
from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir


def start(folder: Path, request: dict[str, Any]) -> None:
    """Record an attempt, and leave its supervisor in the background."""
    os.environ.update(request["env"])
    # Only now: the other verbs are called often, and need none of this.
    from trainshed.launchers.plan import launcher_on_host
    from trainshed.supervisor.checks import check_configs, data_so_far
    from trainshed.supervisor.claim import admit, claim
    from trainshed.supervisor.console import Console, Watcher
    from trainshed.supervisor.record import record_attempt
    from trainshed.supervisor.supervise import supervise

    run, config = RunDir(folder), validate(RunConfig, yaml.safe_load(request["config"]))
    run.write_config(config)  # with this machine's paths
    with claim(run):
        config, watcher = admit(config, run), Watcher()
        launcher = launcher_on_host(config)
        plan = launcher.plan(config, run)
        if before := data_so_far(run):  # nobody will be there to undo a refusal
            check_configs(launcher, [config], "cache", before)
        record_attempt(run, config, plan.hardware, None, on_host=True)
        if os.fork():  # the child keeps the lock
            return
        _leave_session(run.log)
        with watcher.catching_signals():
            sys.exit(supervise(run, plan, launcher, watcher, Console(), on_host=True).exit_code)


def _leave_session(log: Path) -> None:
    """ssh returns once no process holds its streams. Errors go on into the log."""
    os.setsid()
    with Path(os.devnull).open("r+b") as nothing, log.open("ab") as errors:
        for descriptor, file in enumerate((nothing, nothing, errors)):
            os.dup2(file.fileno(), descriptor)


def notice(folder: Path, _: object) -> None:
    """Mark the run as lost if its supervisor is gone."""
    RunDir(folder).current_status()


def vacate(folder: Path, _: object) -> None:
    """Stop a job that was given up while its host was out of reach."""
    run = RunDir(folder)
    while run.is_live():
        run.stop_request.touch()
        time.sleep(0.2)


def serve(*verbs: Callable[[Path, Any], object]) -> None:
    """Answer `Site.call`, with the function that the command line names."""
    name, folder = sys.argv[1:]
    verb = next(verb for verb in verbs if verb.__name__ == name)
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        answer = verb(Path(folder), json.loads(sys.stdin.read() or "null"))
    except UserError as error:
        print(error)
        sys.exit(2)
    print(json.dumps(answer))


if __name__ == "__main__":
    serve(start, notice, vacate)
