"""The batch job: it supervises one attempt, and requeues itself if Slurm cut that short."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from trainshed.errors import UserError
from trainshed.files.atomic import append
from trainshed.launchers.plan import launcher_on_host
from trainshed.launchers.slurm.job import call
from trainshed.runs.directory import RunDir
from trainshed.runs.stopping import handling
from trainshed.supervisor.console import Console, Watcher
from trainshed.supervisor.record import record_attempt, update_status
from trainshed.supervisor.supervise import supervise

MOST_IDLE_ATTEMPTS = 3
TRIES = 4


def main(run: RunDir) -> int:
    """Slurm runs a job once at a time, so this takes no lock: not every cluster's disk has them."""
    watcher, before = Watcher(), run.status()
    if before.state == "finished":  # requeued just as it ended
        return 0
    if not (remote := run.remote()) or remote.address.get("name") != os.environ["SLURM_JOB_NAME"]:
        sys.exit("This run has moved on without this job.")

    def time_is_up(*_: object) -> None:
        append(run.log, "Slurm's time limit is near.\n")
        watcher.signum = watcher.signum or signal.SIGTERM

    with watcher.catching_signals(), handling([signal.SIGUSR1], time_is_up):
        try:
            launcher = launcher_on_host(config := run.config())
            plan = launcher.plan(config, run)
        except UserError as error:
            return _fail(run, str(error), 2)
        record_attempt(run, config, plan.hardware, None, on_host=True)
        ended = supervise(run, plan, launcher, watcher, Console(), on_host=True)
        if watcher.signum and ended.state != "finished" and not ended.stopped_by_user:
            advanced = run.status().checkpoint_step != before.checkpoint_step
            return _requeue(run, ended.exit_code, advanced=advanced)
    return ended.exit_code


def _requeue(run: RunDir, exit_code: int, *, advanced: bool) -> int:
    """A job that was cancelled stays so, and one that Slurm requeues needs no help."""
    job = os.environ["SLURM_JOB_ID"]
    facts = dict(re.findall(r"(\w+)=(\S*)", _scontrol("--oneliner", "show", "job", job)))
    cut_short = facts.get("Reason") == "TimeLimit" or facts.get("PreemptTime", "None") != "None"
    if facts["JobState"] != "RUNNING" and not cut_short:
        return exit_code
    idle = run.job / "idle"
    goes = 0 if advanced else 1 + int(idle.read_text() if idle.exists() else 0)
    idle.write_text(str(goes))
    if goes >= MOST_IDLE_ATTEMPTS:
        return _fail(run, f"{goes} goes in a row ended before a step. Raise launcher.time.", 1)
    append(run.log, f"Requeueing job {job}.\n")
    update_status(run, state="queued", exit_code=None)
    _scontrol("requeue", job)
    return 0


def _scontrol(*words: str) -> str:
    """A busy controller may miss a call. The follower shows the last refusal."""
    for _ in range(TRIES - 1):
        with suppress(UserError):
            return call("scontrol", *words)
        time.sleep(3)
    return call("scontrol", *words)


def _fail(run: RunDir, error: str, exit_code: int) -> int:
    update_status(run, state="failed", error=error, exit_code=exit_code)
    return exit_code


if __name__ == "__main__":
    sys.exit(main(RunDir(Path(sys.argv[1]))))
