"""The last lines about a run: how it ended, and where to look next."""

import sys
from contextlib import suppress

from trainshed.runs.directory import RunDir
from trainshed.runs.paths import program


def say_farewell(run: RunDir) -> None:
    status = run.current_status()
    resume = f"Continue with: {run.command('resume')}"
    if (away := run.remote()) or status.active:
        verb = "Training" if status.model else "Preprocessing"
        lines = [
            f"{verb} {f'on {away.host}' if away else 'in the background'}: {run.shown}",
            f"  follow  {run.command('logs -f')}",
            f"  stop    {run.command('stop')}",
        ]
    elif status.state == "finished":
        lines = ["", f"Finished: {run.shown}"]
        lines += [f"  report  {run.shown}/{run.report.name}"] * run.report.exists()
        lines += [f"  shards  {run.shown}/{run.shards.name}"] * run.shards.exists()
        lines += [f"  MLflow  {program()} ui"] * bool(status.mlflow_run_id)
    elif status.state == "stopped":
        saved = status.checkpoint_step
        when = " before training" if saved is None else f" at step {saved:,}"
        lines = [f"Stopped{when if status.model else ''}.", resume]
    else:
        lines = [f"Error: {status.error}", f"The log is {run.shown}/{run.log.name}"]
        lines += [resume] * ("Start a new run" not in (status.error or ""))
    with suppress(OSError):  # the terminal may be gone
        stream = sys.stderr if status.state in ("failed", "lost") else sys.stdout
        print("\n".join(lines), file=stream, flush=True)
