"""The last lines about a run: how it ended, and where to look next."""

import sys
from contextlib import suppress

from trainshed.runs.directory import RunDir, program


def say_farewell(run: RunDir) -> None:
    status = run.notice_loss()
    resume = f"Continue with: {run.command('resume')}"
    if status.active:
        lines = [
            f"Training in the background: {run.shown}",
            f"  follow  {run.command('logs -f')}",
            f"  stop    {run.command('stop')}",
        ]
    elif status.state == "finished":
        lines = ["", f"Finished: {run.shown}"]
        lines += [f"  report  {run.shown}/{run.report.name}"] * run.report.exists()
        lines += [f"  MLflow  {program()} ui"] * bool(status.mlflow_run_id)
    elif status.state == "stopped":
        saved = status.checkpoint_step
        lines = [f"Stopped {'before training' if saved is None else f'at step {saved:,}'}.", resume]
    else:
        lines = [f"Error: {status.error}", f"The log is {run.shown}/{run.log.name}"]
        lines += [resume] * ("Start a new run" not in (status.error or ""))
    with suppress(OSError):  # the terminal may be gone
        stream = sys.stderr if status.state in ("failed", "lost") else sys.stdout
        print("\n".join(lines), file=stream, flush=True)
