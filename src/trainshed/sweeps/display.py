"""What the user sees of a sweep: one live table on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import rich.console
import rich.live
import rich.progress_bar
import rich.table
from rich.text import Text

from trainshed.sweeps.attempt import Attempt

QUIET_SECONDS = 30  # a log gets the running trials' progress after this long without a line


class Display:
    """A closed terminal or pipe is ignored: it is no reason to lose a sweep."""

    def __init__(self, *, live: bool) -> None:
        self._live = None
        if live and sys.stdout.isatty():
            self._live = rich.live.Live(
                console=rich.console.Console(),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._said_at = time.monotonic()

    def say(self, text: str, style: str = "") -> None:
        self._said_at = time.monotonic()
        with self._lock, suppress(OSError, ValueError):
            if self._live:
                self._live.console.print(Text(text, style), soft_wrap=True)
            else:
                print(text, flush=True)

    def warn(self, text: str) -> None:
        """Once: every trial has the same to say of the data and the hardware."""
        if text not in self._warned:
            self._warned.add(text)
            self.say(text, "yellow")

    def started(self, attempt: Attempt) -> None:
        if not self._live:
            host = f" on {attempt.slot.host}" if attempt.slot.host else ""
            self.say(f"started   {attempt.trial.name}{host}")

    def show(self, running: Sequence[Attempt], tally: str) -> None:
        if self._live:
            with self._lock, suppress(OSError):
                self._live.update(rich.console.Group(_table(running), Text(tally, "bold")))
                self._live.start()
                self._live.refresh()
        elif time.monotonic() - self._said_at > QUIET_SECONDS:
            for attempt in running:
                self.say(
                    f"running   {attempt.trial.name}  {'  '.join(_progress(attempt))}".rstrip()
                )

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()
            self._live = None


def _table(running: Sequence[Attempt]) -> rich.table.Table:
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    for attempt in running:
        step, total = attempt.status.get("step", 0), attempt.status.get("total_steps") or 1
        bar = rich.progress_bar.ProgressBar(total, step, width=12)
        cells = [Text(cell, no_wrap=True) for cell in _progress(attempt)]
        table.add_row(Text(attempt.trial.name), bar, *cells, Text(attempt.slot.host))
    return table


def _progress(attempt: Attempt) -> tuple[str, str]:
    status = attempt.status
    if attempt.watcher.wants_stop:
        doing = "stopping"
    elif attempt.has_steps_left:
        doing = f"epoch {status['epoch']}/{attempt.trial.config.epochs}"
    elif status.get("total_steps"):
        doing = "scoring"
    else:
        doing = "queued" if status.get("state") == "queued" else "starting"
    return doing, f"best val/loss {attempt.losses[-1]:.5g}" if attempt.losses else ""
