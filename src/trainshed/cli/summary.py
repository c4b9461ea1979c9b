"""What is printed about runs: how one ended and where to look next, and the list of all."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from trainshed.errors import UserError
from trainshed.evaluation.results import StoredResult
from trainshed.report.text import aligned, objective_text
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import program
from trainshed.runs.status import Status, now


def print_summary(run: RunDir) -> None:
    status = run.current_status()
    resume = f"Continue with: {run.command('resume')}"
    if (remote := run.remote()) or status.active:
        verb = "Training" if status.model else "Preprocessing"
        lines = [
            f"{verb} {f'on {remote.host}' if remote else 'in the background'}: {run.shown}",
            f"  follow  {run.command('logs -f')}",
            f"  stop    {run.command('stop')}",
        ]
    elif status.state == "finished":
        lines = ["", f"Finished: {run.shown}"]
        for product in (run.report, run.shards):
            if product.exists():
                lines.append(f"  {product.stem}  {run.shown}/{product.name}")
        if status.mlflow_run_id:
            lines.append(f"  MLflow  {program()} ui")
    elif status.state == "stopped":
        saved = status.checkpoint_step
        when = " before training" if saved is None else f" at step {saved:,}"
        lines = [f"Stopped{when if status.model else ''}.", resume]
    else:
        lines = [f"Error: {status.error}", f"The log is {run.shown}/{run.log.name}"]
        if "Start a new run" not in (status.error or ""):
            lines.append(resume)
    with suppress(OSError):  # the terminal may be gone
        stream = sys.stderr if status.state in ("failed", "lost") else sys.stdout
        print("\n".join(lines), file=stream, flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(aligned(header, rows))


def print_runs(statuses: dict[RunDir, Status]) -> None:
    in_order = sorted(statuses.items(), key=lambda item: item[1].created)
    header = ["run", "name", "model", "state", "step", "objective", "last seen"]
    print_table(header, [_row(run, status) for run, status in in_order])
    if any(run.remote_file.exists() and not run.is_live() for run in statuses):
        print(f"Runs elsewhere are shown as last seen. To catch up: {program()} pull")
    sys.stdout.flush()


def _row(run: RunDir, status: Status) -> list[object]:
    result = None
    with suppress(UserError):  # one damaged file must not hide the other runs
        result = StoredResult.read(run)
    total = f"/{status.total_steps:,}" if status.total_steps else ""
    return [
        run.shown,
        "" if status.name == run.path.name else status.name,
        status.model or "",
        f"{status.state} on {remote.host}" if (remote := run.remote()) else status.state,
        f"{status.step:,}{total}" if status.step or total else "",
        objective_text(result, label="") if result else "",
        _ago((now() - status.heartbeat).total_seconds()),
    ]


def _ago(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("s", 1))
    return f"{max(0, seconds) // size:.0f} {unit} ago"
