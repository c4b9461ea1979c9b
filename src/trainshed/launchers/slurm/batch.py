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
from trainshed.launchers.launch import supervisor_for
from trainshed.launchers.plan import ARRIVED, make_plan
from trainshed.launchers.record import enter
from trainshed.launchers.slurm.commands import call
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended
from trainshed.runs.stopping import handling

MOST_IDLE_GOES = 3
TRIES = 4


def main(run: RunDir) -> int:
    """Slurm runs a job once at a time, so this takes no lock: not every cluster's disk has them."""
    os.environ[ARRIVED] = "1"
    watcher, before = Watcher(), run.status()
    if before.state == "finished":  # requeued just as it ended
        return 0
    if not (away := run.away()) or away.address.get("name") != os.environ["SLURM_JOB_NAME"]:
        sys.exit("This run has moved on without this job.")

    def time_is_up(*_: object) -> None:
        append(run.log, "Slurm's time limit is near.\n")
        watcher.signum = watcher.signum or signal.SIGTERM

    with watcher.catching_signals(), handling([signal.SIGUSR1], time_is_up):
        try:
            plan = make_plan(config := run.config(), run)
        except UserError as error:
            return _fail(run, str(error), 2)
        enter(run, config, plan.hardware, None)
        supervisor = supervisor_for(run, plan, watcher)
        ended = supervisor.supervise()
        by_user = run.stop_request.exists()
        supervisor.conclude(ended)
        if watcher.signum and ended.state != "finished" and not by_user:
            return _come_back(
                run, ended, advanced=run.status().checkpoint_step != before.checkpoint_step
            )
    return ended.exit_code


def _come_back(run: RunDir, ended: Ended, *, advanced: bool) -> int:
    """A job that was cancelled stays so, and one that Slurm requeues needs no help."""
    job = os.environ["SLURM_JOB_ID"]
    facts = dict(re.findall(r"(\w+)=(\S*)", _insist("--oneliner", "show", "job", job)))
    cut_short = facts.get("Reason") == "TimeLimit" or facts.get("PreemptTime", "None") != "None"
    if facts["JobState"] != "RUNNING" and not cut_short:
        return ended.exit_code
    idle = run.job / "idle"
    goes = 0 if advanced else 1 + int(idle.read_text() if idle.exists() else 0)
    idle.write_text(str(goes))
    if goes >= MOST_IDLE_GOES:
        return _fail(run, f"{goes} goes in a row ended before a step. Raise launcher.time.", 1)
    append(run.log, f"Requeueing job {job}.\n")
    run.write_status(run.status().model_copy(update={"state": "queued", "exit_code": None}))
    _insist("requeue", job)
    return 0


def _insist(*words: str) -> str:
    """A busy controller may miss a call. The follower shows the last refusal."""
    for _ in range(TRIES - 1):
        with suppress(UserError):
            return call("scontrol", *words)
        time.sleep(3)
    return call("scontrol", *words)


def _fail(run: RunDir, error: str, exit_code: int) -> int:
    ending = {"state": "failed", "error": error, "exit_code": exit_code}
    run.write_status(run.status().model_copy(update=ending))
    return exit_code


if __name__ == "__main__":
    sys.exit(main(RunDir(Path(sys.argv[1]))))
