"""The Python API. `trainshed.__all__` lists it."""

import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.config.command import note_command
from trainshed.config.compose import Composer
from trainshed.config.overrides import write
from trainshed.errors import RunError, UserError
from trainshed.launchers.control import as_single_run
from trainshed.launchers.submit import submit
from trainshed.supervisor.console import Watcher


@dataclass(frozen=True)
class Run:
    """How `train` left a run."""

    dir: Path
    state: str  # "finished" or "stopped"; "queued" or "running" with detach=True
    result: dict[str, Any] | None  # the content of result.json, once the run is finished


def train(
    *overrides: str | Mapping[str, Any],
    on_status: Callable[[dict[str, Any]], object] | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> Run:
    """Train or resume one run, as `trainshed train` does.

    >>> train("model=tft", {"data.path": "bars.csv"}, epochs=5)

    `on_status` gets the content of status.json, and `dir`, about once a second. Setting `stop`
    ends the run at its next step, with a checkpoint. Bad config or input raises `ValueError`, and
    a run that fails raises `RuntimeError`.
    """
    note_command(["train", *(words := as_words(*overrides, settings))])
    config = as_single_run((composer := Composer()).config(words))
    for text in sorted(composer.warnings):
        warnings.warn(text, stacklevel=2)
    if config.dry_run:
        raise UserError("dry_run is for the command line: trainshed train dry_run=true")
    watcher = Watcher(on_status, stop)
    run = submit(config, watcher).run
    if watcher.signum:  # the run is safe; now let the signal do what it does in this program
        signal.raise_signal(watcher.signum)
    if watcher.error:
        raise watcher.error
    status = run.status()
    if status.state in ("failed", "lost"):
        raise RunError(f"{run.shown} failed: {status.error}")
    return Run(run.path, status.state, run.result() if status.state == "finished" else None)


def as_words(*items: str | Mapping[str, Any]) -> list[str]:
    words = []
    for item in items:
        words += [item] if isinstance(item, str) else [f"{k}={write(v)}" for k, v in item.items()]
    return words
