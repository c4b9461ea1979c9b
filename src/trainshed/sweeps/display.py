"""What the user sees of a sweep: one live table on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import rich.console
import rich.live
import rich.progress_bar
import rich.table
from rich.text import Text

from trainshed.config.schema import NO_LIMIT
from trainshed.report.text import printable

if TYPE_CHECKING:
    from trainshed.sweeps.scheduler import RunningTrial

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

    def started(self, running: "RunningTrial") -> None:
        if not self._live:
            host = f" on {running.slot.host}" if running.slot.host else ""
            self.say(f"started   {running.trial.name}{host}")

    def show(self, trials: Sequence["RunningTrial"], counts: str) -> None:
        if self._live:
            with self._lock, suppress(OSError):
                self._live.update(rich.console.Group(_table(trials), Text(counts, "bold")))
                self._live.start()
                self._live.refresh()
        elif time.monotonic() - self._said_at > QUIET_SECONDS:
            for each in trials:
                self.say(f"running   {each.trial.name}  {'  '.join(_progress(each))}".rstrip())

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()
            self._live = None


def _table(trials: Sequence["RunningTrial"]) -> rich.table.Table:
    table = rich.table.Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    for each in trials:
        step, total = each.status.get("step", 0), each.status.get("total_steps")
        bar = rich.progress_bar.ProgressBar(total or (None if step else 1), step, width=12)
        cells = [Text(cell, no_wrap=True) for cell in _progress(each)]
        table.add_row(Text(each.trial.name), bar, *cells, Text(each.slot.host))
    return table


def _progress(running: "RunningTrial") -> tuple[str, str]:
    status, config = running.status, running.trial.config
    if running.watcher.wants_stop:
        doing = "stopping"
    elif running.has_steps_left:
        limit = "" if config.epochs == NO_LIMIT else f"/{config.epochs}"
        doing = f"epoch {status.get('epoch', 0)}{limit}"
    elif status.get("total_steps"):
        doing = "scoring"
    else:
        doing = "queued" if status.get("state") == "queued" else "starting"
    if not running.losses:
        return doing, ""
    return doing, printable(
        f"best {running.curve.name} {config.monitor.sign * running.losses[-1]:.5g}"
    )
