"""`submit()`: take a config to the machine that trains it, and stay until the run has ended.

A run that trains here goes straight to `supervise()`. One that is sent elsewhere gets a supervisor
there, and a follower here.
"""

import signal
from contextlib import suppress
from dataclasses import dataclass

from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.contract.launcher import Plan
from trainshed.errors import UserError
from trainshed.files.atomic import append
from trainshed.launchers.plan import launcher_for, make_plan
from trainshed.launchers.remote.follower import Follower, LogReader, is_refused
from trainshed.launchers.remote.job import Interrupted, SendContext, Sender, Unreachable
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Lock, Parent
from trainshed.supervisor.checks import check_configs, data_so_far, refuse_changed_data
from trainshed.supervisor.claim import (
    admit,
    claim,
    folder_for,
    refuse_remote_fold,
    why_nothing_is_left,
)
from trainshed.supervisor.console import Console, Watcher
from trainshed.supervisor.process import run_detached
from trainshed.supervisor.record import record_attempt, record_queued, update_status
from trainshed.supervisor.supervise import supervise

DETACHED = "trainshed.launchers.detached"


@dataclass(frozen=True)
class Submitted:
    run: RunDir
    exit_code: int


def submit(
    config: RunConfig,
    watcher: Watcher,
    parent: Parent | None = None,
    console: Console | None = None,
) -> Submitted:
    """Start or resume a run. A refusal raises `UserError`, and leaves the folder as it was."""
    run = folder_for(config)
    with claim(run) as lock:
        refuse_remote_fold(run)
        if run.remote_file.exists() and _is_still_running(config, run, watcher, console):
            exit_code = _rejoin(config, run, watcher, console or Console())
        else:
            config = admit(config, run)
            if sentence := why_nothing_is_left(config, run):
                refuse_changed_data(launcher_for(config)[0], config, run)
                (console or Console()).say(sentence)
                return Submitted(run, 0)
            exit_code = _start(config, run, lock, watcher, parent, console)
        if config.detach and run.remote():
            run_detached(DETACHED, run.path, lock)  # no log: the run's is a copy of the job's
    return Submitted(run, exit_code)


def _start(
    config: RunConfig,
    run: RunDir,
    lock: Lock,
    watcher: Watcher,
    parent: Parent | None,
    console: Console | None,
) -> int:
    launcher, reason = launcher_for(config)
    plan = launcher.plan(config, run).model_copy(update={"reason": reason})
    if isinstance(launcher, Sender):
        # A trial's sweep has checked it, and a host checks the data that it is sent.
        before = None if launcher.has_own_files else data_so_far(run)
        if before or not parent:
            check_configs(launcher, [config], "cache" if before else "skip", before)
        with watcher.catching_signals():
            return _send(launcher, config, run, plan, watcher, parent, console or Console())
    if config.detach:
        # Nobody will be there to undo a refusal, so a run with work to lose has its data checked.
        before = data_so_far(run)
        check_configs(launcher, [config], "cache" if before else "skip", before)
        record_attempt(run, config, plan.hardware, parent)
        run_detached(DETACHED, run.path, lock, request=plan.model_dump_json(), errors=run.log)
        return 0
    with watcher.catching_signals():
        undo = record_attempt(run, config, plan.hardware, parent)
        return supervise(run, plan, launcher, watcher, console, undo=undo).exit_code


def _send(
    sender: Sender,
    config: RunConfig,
    run: RunDir,
    plan: Plan,
    watcher: Watcher,
    parent: Parent | None,
    console: Console,
) -> int:
    """Start the remote job and, unless the run is detached, follow it. Returns the exit code."""
    given_up = run.remote()
    undo = record_queued(run, config, parent)
    reader = LogReader(run, console)

    def say(text: str) -> None:
        append(run.log, scrubber()(text) + "\n")
        reader.show()

    def wants_stop() -> bool:
        return bool(watcher.wants_stop) or run.stop_request.exists()

    console.say(f"Run: {run.shown}")
    if plan.reason:
        say(plan.reason)
    context = SendContext(say, wants_stop, parent.id if parent else None, run.provenance().attempts)
    try:
        sender.send(config, run, context)
    except Interrupted:
        exit_code = 128 + (watcher.wants_stop or signal.SIGTERM)
        run.stop_request.unlink(missing_ok=True)
        update_status(run, state="stopped", exit_code=exit_code)
        if given_up:
            undo.apply()
        return exit_code
    except Exception:
        if run.remote() in (None, given_up):
            undo.apply()
        raise
    if config.detach:
        return 0
    exit_code = Follower(run, watcher, reader).follow()
    if is_refused(run):
        error = run.status().error
        undo.apply()
        raise UserError(error)
    return exit_code


def _is_still_running(
    config: RunConfig, run: RunDir, watcher: Watcher, console: Console | None
) -> bool:
    """Fetch the files of a job that was sent before. One that is out of reach may be given up.

    It stays on record until the next attempt has started, so that a typo does not forget it.
    """
    config, console = admit(config, run), console or Console()
    follower = Follower(run, watcher, LogReader(run, console))
    host = follower.job.away.host
    try:
        return follower.catch_up()
    except Unreachable as error:
        with suppress(Unreachable):
            if follower.job.is_given_up_by(config) and make_plan(config, run).host != host:
                console.say(
                    f"Warning: {error}\nContinuing from what came home. If the job on {host} is "
                    "still running, its further work is not used.",
                    warning=True,
                )
                run.stop_request.unlink(missing_ok=True)  # it was meant for that job
                return False
        raise UserError(f"{error}\n{follower.job.advice()}") from None


def _rejoin(config: RunConfig, run: RunDir, watcher: Watcher, console: Console) -> int:
    remote = run.remote()
    assert remote
    console.say(
        f"{run.shown} is still running on {remote.host}, and goes on there as it was started. "
        f"To change anything, first: {run.command('stop')}"
    )
    if config.detach:
        return 0
    with watcher.catching_signals():
        return Follower(run, watcher, LogReader(run, console)).follow()
