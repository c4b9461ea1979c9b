"""The verbs that look after runs."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.farewell import say_farewell
from trainshed.cli.table import print_table
from trainshed.errors import RunError, UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import find_run, known_runs
from trainshed.runs.paths import outputs_folder, program
from trainshed.runs.status import Status, now

Run = Annotated[str, typer.Argument(help="A run's folder or name.", show_default=False)]


def runs() -> None:
    """List the runs, the newest last."""
    statuses = {}
    for run in known_runs():
        try:
            statuses[run] = run.current_status()
        except UserError as error:
            print(f"Warning: {error}", file=sys.stderr)
    if not statuses:
        print(f"No runs under {outputs_folder()} yet. Start one: trainshed train model=tft")
        return
    in_order = sorted(statuses.items(), key=lambda item: item[1].created)
    header = ["run", "name", "model", "state", "step", "objective", "last seen"]
    print_table(header, [_row(run, status) for run, status in in_order])
    if any(run.remote_file.exists() and not run.is_live() for run in statuses):
        print(f"Runs elsewhere are shown as last seen. To catch up: {program()} pull")
    sys.stdout.flush()
    _tell_mlflow_of_losses(statuses)


def _row(run: RunDir, status: Status) -> list[object]:
    objective = None
    with suppress(UserError):  # one damaged file must not hide the other runs
        objective = (run.result() or {}).get("objective")
    total = f"/{status.total_steps:,}" if status.total_steps else ""
    return [
        run.shown,
        "" if status.name == run.path.name else status.name,
        status.model or "",
        f"{status.state} on {away.host}" if (away := run.remote()) else status.state,
        f"{status.step:,}{total}" if status.step or total else "",
        "" if objective is None else f"{objective:.5g}",
        _ago((now() - status.heartbeat).total_seconds()),
    ]


def _ago(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("s", 1))
    return f"{max(0, seconds) // size:.0f} {unit} ago"


def _tell_mlflow_of_losses(statuses: dict[RunDir, Status]) -> None:
    from trainshed.tracking.mirror import Mirror
    from trainshed.tracking.store import is_behind

    for run, status in statuses.items():
        if status.state == "lost" and is_behind(run, status):
            mirror = Mirror(run)
            if not mirror.finish():
                print(f"Warning: {mirror.news()[-1]}", file=sys.stderr)
                return


def logs(
    run: Run,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")
    ] = False,
) -> None:
    """Print a run's log."""
    from trainshed.cli import away
    from trainshed.launchers.console import Console
    from trainshed.launchers.remote.follower import LogReader

    if (sweep := _sweep(run)) and (log := sweep / "sweep.log").exists():
        sys.stdout.buffer.write(log.read_bytes())
        return
    found = find_run(run)
    reader = LogReader(found, Console(), from_start=True)
    reader.show()
    if not follow:
        try:
            away.catch_up(found, reader)
        except RunError as error:
            print(f"Warning: this is the log as last seen. {error}", file=sys.stderr)
        return
    while found.is_live() or found.remote_file.exists():
        away.follow(found, reader)
        reader.show()
        time.sleep(0.2)
    reader.show()
    say_farewell(found)


def pull(
    runs: Annotated[
        list[str] | None,
        typer.Argument(help="Runs or sweeps. Default: every run that is away.", show_default=False),
    ] = None,
) -> None:
    """Bring home a run from another machine or Slurm, and update MLflow."""
    from trainshed.cli.away import catch_up

    chosen = [run for word in runs or () for run in _runs_of(word)]
    chosen = chosen if runs else [run for run in known_runs() if run.remote_file.exists()]
    if not chosen:
        print("No run is away.")
    problems = []
    for run in chosen:
        try:
            catch_up(run)
            say_farewell(run)
        except RunError as error:
            problems.append(f"{run.shown}: {error}")
    if problems:
        raise RunError("\n".join(problems))


def _runs_of(word: str) -> list[RunDir]:
    if sweep := _sweep(word):
        return [run for run in map(RunDir, sorted(sweep.iterdir())) if run.exists()]
    return [find_run(word)]


def _sweep(word: str) -> Path | None:
    from trainshed.runs.outputs import find_sweep

    return find_sweep(word)


def stop(run: Run) -> None:
    """Stop a run or a sweep at its next step, with a checkpoint, and wait for it."""
    if sweep := _sweep(run):
        from trainshed.cli.sweep import stop_sweep

        stop_sweep(sweep)
        return
    found = find_run(run)
    if found.remote_file.exists():
        _stop_away(found)
        return
    from trainshed.launchers.admission import refuse_fold_that_is_away

    refuse_fold_that_is_away(found)
    if not found.is_live():
        print(f"{found.shown} is not running; it is {found.current_status().state}.")
        return
    from trainshed.tracking.mirror import FINISH_SECONDS, START_SECONDS

    deadline = time.monotonic() + found.config().launcher.grace + START_SECONDS + FINISH_SECONDS
    found.stop_request.touch()
    while found.is_live():
        if time.monotonic() > deadline:
            status = found.status()
            raise RunError(
                f"The supervisor, process {status.pid} on {status.host}, does not answer. "
                "Kill it; the worker ends with it, and the last checkpoint stays."
            )
        time.sleep(0.1)
    say_farewell(found)


def _stop_away(run: RunDir) -> None:
    """Through the command that follows it, or as its follower. Bringing it home may take long."""
    from trainshed.cli.away import follow

    while run.remote_file.exists() or run.is_live():
        if run.remote_file.exists() and run.is_live():
            run.stop_request.touch()
        follow(run, stopping=True)
        time.sleep(0.2)
    say_farewell(run)


def resume(
    run: Run,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as epochs=40, hardware=cpu or detach=true."),
    ] = None,
) -> None:
    """Continue a run or a sweep from its last checkpoint, with its own settings."""
    from trainshed.cli.sweep import resume_sweep
    from trainshed.cli.train import start
    from trainshed.config.compose import Composer
    from trainshed.launchers.admission import with_present_places

    if sweep := _sweep(run):
        raise typer.Exit(resume_sweep(sweep, overrides or []))
    found = find_run(run)
    config = Composer().amend(with_present_places(found.config()), overrides or [])
    if config.run_dir is not None:
        raise UserError("resume takes no run_dir. To move a run, move its folder and resume that.")
    raise typer.Exit(start(config.model_copy(update={"run_dir": os.fspath(found.path)})))


def sync(
    runs: Annotated[
        list[str] | None, typer.Argument(help="Default: every run.", show_default=False)
    ] = None,
    resend: Annotated[
        bool, typer.Option("--resend", help="Also send runs that MLflow had and no longer has.")
    ] = False,
) -> None:
    """Send MLflow whatever it lacks of the runs."""
    chosen = [run for word in runs or () for run in _runs_of(word)]
    from trainshed.tracking.sync import sync_all

    for line in sync_all(chosen, resend=resend):
        print(line)
