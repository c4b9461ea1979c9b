"""`train -m`, and `resume` and `stop` for a sweep."""

import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from trainshed.errors import RunError
from trainshed.launchers.listing import code_listing
from trainshed.runs.directory import RunDir
from trainshed.runs.sweep_record import read_record
from trainshed.sweeps.checks import check_sweep
from trainshed.sweeps.conclusion import SECONDS_FOR_A_TRIAL
from trainshed.sweeps.run import claim, mirror_for, refuse_if_running, run_sweep
from trainshed.sweeps.sweep import Sweep, reopen
from trainshed.tracking.mirror import START_SECONDS


def start_sweep(sweep: Sweep) -> int:
    refuse_if_running(sweep)
    if sweep.settings.dry_run:
        plan = check_sweep(sweep, data="read")[1] | code_listing(sweep.settings)
        print(yaml.safe_dump(plan, sort_keys=False, allow_unicode=True, width=1000), end="")
        return 0
    if sweep.settings.detach:
        return _start_detached(sweep)
    with mirror_for(sweep) as mirror:  # it imports MLflow while the checks leave a core idle
        work = check_sweep(sweep, data="cache")[0]
        with claim(sweep):
            return run_sweep(sweep, work, mirror)


def _start_detached(sweep: Sweep) -> int:
    from trainshed.sweeps.detached import LOG_FILE, detach

    for note in check_sweep(sweep, data="cache")[0].notes:
        print(f"Warning: {note}")
    with claim(sweep) as lock:
        detach(sweep.folder, lock)
    home = RunDir(sweep.folder)
    print(f"Sweeping in the background: {home.shown}")
    print(f"  log   {home.shown}/{LOG_FILE}\n  stop  {home.command('stop')}")
    return 0


def resume_sweep(folder: Path, overrides: Sequence[str]) -> int:
    return start_sweep(reopen(folder, overrides))


def stop_sweep(folder: Path) -> None:
    """Also stops the trials that a killed sweep left running on other machines."""
    from trainshed.cli.runs import stop

    home = RunDir(folder)
    if was_running := home.is_live():
        _ask_and_wait(home)
    record = read_record(folder)
    runs = [run for trial in record.trials if (run := RunDir(folder / trial.folder)).exists()]
    for run in (left := [run for run in runs if run.is_live() or run.remote()]):
        stop(str(run.path))
    if was_running or left:
        print(f"Stopped: {home.shown}\nContinue with: {home.command('resume')}")
    else:
        state = "lost" if record.state == "running" else record.state
        print(f"{home.shown} is not running; it is {state}.")


def _ask_and_wait(home: RunDir) -> None:
    from trainshed.sweeps.agenda import read_agenda

    home.stop_request.touch()
    grace = agenda.settings.launcher.grace if (agenda := read_agenda(home.path)) else 0
    deadline = time.monotonic() + grace + START_SECONDS + 2 * SECONDS_FOR_A_TRIAL
    while home.is_live():
        if time.monotonic() > deadline:
            raise RunError(
                f"The command that runs {home.shown} has not ended. Kill it; its trials keep "
                "their last checkpoints."
            )
        time.sleep(0.1)
