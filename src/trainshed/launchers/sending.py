"""Send a run to another machine or a scheduler, or meet one again that was sent before."""

import signal
from contextlib import suppress

from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.errors import UserError
from trainshed.files.atomic import append
from trainshed.launchers.console import Console
from trainshed.launchers.plan import Plan, make_plan
from trainshed.launchers.record import Undo, queue
from trainshed.launchers.remote.follower import Follower, LogReader, is_refused
from trainshed.launchers.remote.job import Errand, Interrupted, Sender, Unreachable
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Parent


def send(
    sender: Sender,
    config: RunConfig,
    run: RunDir,
    plan: Plan,
    watcher: Watcher,
    parent: Parent | None,
    console: Console,
) -> int:
    """Start the job and, unless the run is detached, follow it. Returns the exit code."""
    undo, given_up = Undo(run), run.away()
    queue(run, config, parent)
    reader = LogReader(run, console)

    def say(text: str) -> None:
        append(run.log, scrubber()(text) + "\n")
        reader.show()

    console.say(f"Run: {run.shown}")
    if plan.reason:
        say(plan.reason)

    def wants_stop() -> int:
        return watcher.wants_stop or signal.SIGTERM * run.stop_request.exists()

    earlier = run.provenance().attempts
    errand = Errand(say, lambda: bool(wants_stop()), parent.id if parent else None, earlier)
    try:
        sender.send(config, run, errand)
    except Interrupted:
        exit_code = 128 + (wants_stop() or signal.SIGTERM)
        run.stop_request.unlink(missing_ok=True)
        ending = {"state": "stopped", "exit_code": exit_code}
        run.write_status(run.status().model_copy(update=ending))
        if given_up:
            undo.apply()
        return exit_code
    except Exception:
        if run.away() in (None, given_up):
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


def is_still_away(config: RunConfig, run: RunDir, watcher: Watcher, console: Console) -> bool:
    """Bring home a job that was sent before. One that is out of reach may be given up.

    It stays on record until the next attempt has started, so that a typo does not forget it.
    """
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
