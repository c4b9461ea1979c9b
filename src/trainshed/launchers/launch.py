"""From a config to a run that has ended, or that trains on in the background."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.launchers.admission import (
    admit,
    folder_for,
    in_use,
    refuse_fold_that_is_away,
    refuse_if_live,
    try_to_lock,
    why_nothing_is_left,
)
from trainshed.launchers.checking import check
from trainshed.launchers.console import Console
from trainshed.launchers.folds import WalkForward
from trainshed.launchers.local import PYTHON, require_data
from trainshed.launchers.plan import Plan, has_arrived, launcher_for, make_plan
from trainshed.launchers.record import Undo, enter
from trainshed.launchers.remote.follower import Follower, LogReader
from trainshed.launchers.remote.job import Sender
from trainshed.launchers.sending import is_still_away, send
from trainshed.launchers.supervisor import Supervisor
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.lock import Lock
from trainshed.runs.provenance import Data
from trainshed.runs.status import Parent


@dataclass(frozen=True)
class Launched:
    run: RunDir
    exit_code: int


def dry_run(config: RunConfig) -> dict[str, Any]:
    """The plan, after every check that needs no torch."""
    run = folder_for(config)
    refuse_if_live(run)
    config = admit(config, run)
    return make_plan(config, run).describe(config, run)


def data_so_far(run: RunDir) -> Data | None:
    return run.provenance().data if run.has_begun() else None


def launch(
    config: RunConfig,
    watcher: Watcher,
    parent: Parent | None = None,
    console: Console | None = None,
) -> Launched:
    """A launch that is refused raises `UserError`, and leaves the folder as it found it."""
    run = folder_for(config)
    new_folders = [path for path in (run.path, *run.path.parents) if not path.exists()]
    try:
        with _claim(run) as lock:
            return Launched(run, _launch(config, run, lock, watcher, parent, console))
    finally:
        if not run.exists() and not run.is_live():
            with suppress(OSError):
                run.lock_file.unlink(missing_ok=True)
                for path in new_folders[:1]:
                    path.rmdir()


def _claim(run: RunDir) -> Lock:
    if (lock := try_to_lock(run)) is None:
        raise in_use(run)
    if not run.away():
        run.stop_request.unlink(missing_ok=True)  # one that the last attempt did not live to see
    return lock


def _launch(
    config: RunConfig,
    run: RunDir,
    lock: Lock,
    watcher: Watcher,
    parent: Parent | None,
    console: Console | None,
) -> int:
    if not has_arrived():
        refuse_fold_that_is_away(run)
    if run.away_file.exists():
        console = console or Console()
        if is_still_away(admit(config, run), run, watcher, console):
            return _rejoin(config, run, lock, watcher, console)
    config = admit(config, run)
    if sentence := why_nothing_is_left(config, run):
        _refuse_changed_data(config, run)
        (console or Console()).say(sentence)
        return 0
    plan = make_plan(config, run)
    launcher = launcher_for(config)[0]
    if isinstance(launcher, Sender) and not has_arrived():
        # A trial's sweep has checked it, and a host checks the data that it is sent.
        before = None if launcher.has_own_files else data_so_far(run)
        if before or not parent:
            check([config], data="cache" if before else "skip", before=before)
        with watcher.catching_signals():
            exit_code = send(launcher, config, run, plan, watcher, parent, console or Console())
        if config.detach and run.away():
            _detach(run, None, lock)
        return exit_code
    if config.detach:
        # Nobody will be there to undo a refusal, so a run with work to lose has its data checked.
        if (before := data_so_far(run)) or not has_arrived():
            check([config], data="cache" if before else "skip", before=before)
        enter(run, config, plan.hardware, parent)
        _detach(run, plan, lock)
        return 0
    return _supervise(config, run, plan, watcher, parent, console)


def _rejoin(config: RunConfig, run: RunDir, lock: Lock, watcher: Watcher, console: Console) -> int:
    away = run.away()
    assert away
    console.say(
        f"{run.shown} is still running on {away.host}, and goes on there as it was started. "
        f"To change anything, first: {run.command('stop')}"
    )
    if config.detach:
        _detach(run, None, lock)
        return 0
    with watcher.catching_signals():
        return Follower(run, watcher, LogReader(run, console)).follow()


def _supervise(
    config: RunConfig,
    run: RunDir,
    plan: Plan,
    watcher: Watcher,
    parent: Parent | None,
    console: Console | None,
) -> int:
    undo = Undo(run)
    with watcher.catching_signals():
        enter(run, config, plan.hardware, parent)
        supervisor = supervisor_for(run, plan, watcher, console)
        ended = supervisor.supervise()
        if ended.exit_code == 2 and not supervisor.trained:
            supervisor.discard(ended)
            undo.apply()
            raise UserError(ended.error)
        supervisor.conclude(ended)
    if not run.exists():
        raise RunError(f"{run.shown} was moved or deleted as it ran. Resume it where it is now.")
    return ended.exit_code


def supervisor_for(
    run: RunDir, plan: Plan, watcher: Watcher, console: Console | None = None
) -> Supervisor:
    if run.config().folds:
        return WalkForward(run, plan, watcher, console, launch)
    return Supervisor(run, plan, watcher, console)


def _refuse_changed_data(config: RunConfig, run: RunDir) -> None:
    """ "Nothing to do" would pass an old result off as that of a file that has changed since."""
    try:
        require_data(config)
    except UserError:
        if config.data == run.config().data:
            return  # a finished run does not need its data
        raise
    only_data = config.model_copy(update={"model": None, "trainer": {}, "callbacks": {}})
    check([only_data], data="cache", before=run.provenance().data)


def _detach(run: RunDir, plan: Plan | None, lock: Lock) -> None:
    """Leave a supervisor in the background; without a plan, the follower of a run that is away."""
    command = [*PYTHON, "-m", "trainshed.launchers.detached", str(run.path), str(lock.descriptor)]
    with run.log.open("ab") as log:
        subprocess.run(
            command,
            input=plan.model_dump_json().encode() if plan else b"",
            stdout=subprocess.DEVNULL,
            stderr=log if plan else subprocess.DEVNULL,  # that log is a copy of the job's
            pass_fds=[lock.descriptor],
            start_new_session=True,
            check=True,
        )
