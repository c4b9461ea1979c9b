"""Run a sweep that has been checked: hold its folder, train its trials, and review them."""

import signal
from contextlib import AbstractContextManager, nullcontext

from trainshed.errors import UserError
from trainshed.launchers.admission import try_to_lock
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Lock
from trainshed.runs.sweep_record import SWEEP_FILE, read_record
from trainshed.sweeps.checks import Work
from trainshed.sweeps.conclusion import mirror_the_rest, review
from trainshed.sweeps.schedule import Outcome, Scheduler
from trainshed.sweeps.sweep import Sweep
from trainshed.tracking.copies import separate_sweep
from trainshed.tracking.mirror import MirrorProcess, shared_process


def refuse_if_running(sweep: Sweep) -> None:
    if RunDir(sweep.folder).is_live():
        raise _in_use(sweep)


def claim(sweep: Sweep) -> Lock:
    """Take the folder, and store the sweep in it."""
    home = RunDir(sweep.folder)
    if (lock := try_to_lock(home)) is None:
        raise _in_use(sweep)
    try:
        if (sweep.folder / SWEEP_FILE).exists() and read_record(sweep.folder) != sweep.found:
            raise UserError(f"Another command has just changed {home.shown}. Repeat this one.")
        home.stop_request.unlink(missing_ok=True)
        sweep.record.id = separate_sweep(sweep.folder) or sweep.record.id
        sweep.record.state = "running"
        sweep.save()
    except BaseException:
        lock.__exit__()
        raise
    return lock


def mirror_for(sweep: Sweep) -> AbstractContextManager[MirrorProcess | None]:
    return shared_process() if sweep.settings.mlflow.enabled else nullcontext()


def run_sweep(sweep: Sweep, work: Work, mirror: MirrorProcess | None) -> int:
    """The caller holds the claim. A trial that fails does not stop the others; a signal does."""
    with (watcher := Watcher()).catching_signals():
        search = None
        if sweep.agenda.space:
            from trainshed.sweeps.search import Search

            search = Search(sweep)
        scheduler = Scheduler(sweep, work.waiting, work.slots, watcher, search)
        say = scheduler.display.say
        say(_opening(sweep, work, len(scheduler.outcomes)))
        scheduler.run()
        exit_code = _exit_code(scheduler.outcomes, watcher)
        if search:
            search.export()
            if len(sweep.agenda.trials) < sweep.size and not watcher.wants_stop:
                say(f"The ranges hold only {len(sweep.agenda.trials)} different trials.")
        if text := review(sweep):
            say(text)
        sweep.record.state = "stopped" if exit_code > 1 else "failed" if exit_code else "finished"
        sweep.save_record()
        say(_closing(sweep, scheduler.outcomes, exit_code))
        for line in mirror_the_rest(sweep, mirror, watcher) if mirror else ():
            say(f"Warning: {line}")
    RunDir(sweep.folder).stop_request.unlink(missing_ok=True)
    return exit_code


def _exit_code(outcomes: list[Outcome], watcher: Watcher) -> int:
    states = {outcome.state for outcome in outcomes}
    if watcher.wants_stop:
        return 128 + watcher.wants_stop
    return 1 if "failed" in states else (128 + signal.SIGTERM) * ("stopped" in states)


def _opening(sweep: Sweep, work: Work, done: int) -> str:
    words = [f"{sweep.size} trial{'s' * (sweep.size != 1)}"]
    words += [f"{done} already done"] * bool(done)
    words += [f"{len(work.slots)} at a time"] * (done < sweep.size)
    hosts = " and ".join(dict.fromkeys(slot.host for slot in work.slots))
    words += [f"on {hosts}"] * bool(hosts and done < sweep.size)
    lines = [f"Sweep: {RunDir(sweep.folder).shown}", f"{', '.join(words)}."]
    return "\n".join([*lines, *(f"Warning: {note}" for note in work.notes)])


def _closing(sweep: Sweep, outcomes: list[Outcome], exit_code: int) -> str:
    home = RunDir(sweep.folder)
    lines = ["", f"{sweep.record.state.capitalize()}: {home.shown}"]
    for outcome in outcomes:
        if outcome.state == "failed":
            lines.append(f"  {outcome.trial.name} failed: {outcome.detail}")
            if (run := sweep.run_of(outcome.trial)).log.exists():
                lines.append(f"    its log is {run.shown}/{run.log.name}")
    if exit_code:
        lines.append(f"Continue with: {home.command('resume')}")
    return "\n".join(lines)


def _in_use(sweep: Sweep) -> UserError:
    home = RunDir(sweep.folder)
    return UserError(f"{home.shown} is already running. End it with `{home.command('stop')}`.")
