"""What the user sees while a run trains: a bar on a terminal, plain lines elsewhere."""

import sys
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from trainshed.runs.events import Progress

if TYPE_CHECKING:
    import rich.progress


def describe(progress: Progress) -> str:
    words = [
        f"epoch {progress.epoch}/{progress.epochs}",
        f"step {progress.step:,}/{progress.total_steps:,}",
    ]
    if not progress.epochs:  # preprocessing
        words = [f"{progress.step:,}/{progress.total_steps:,} done"]
    if progress.loss is not None:
        words.append(f"loss {progress.loss:.5f}")
    if progress.seconds_left is not None:
        words.append(f"ETA {timedelta(seconds=round(progress.seconds_left))}")
    return "  ".join(words)


class Console:
    """A closed terminal or pipe is ignored: it is no reason to lose a run."""

    def __init__(self, *, bar: bool = True) -> None:
        self.has_bar = bar and sys.stdout.isatty()
        self._bar: rich.progress.Progress | None = None

    def say(self, text: str, *, warning: bool = False) -> None:
        with suppress(OSError, ValueError):
            if self._bar:
                from rich.text import Text

                self._bar.console.print(Text(text, "yellow" if warning else ""), soft_wrap=True)
            else:
                print(text, flush=True)

    def show(self, progress: Progress) -> None:
        if not self.has_bar:
            return
        with suppress(OSError):
            bar = self._bar or self._start_bar()
            bar.update(
                bar.task_ids[0],
                description=describe(progress),
                completed=progress.step,
                total=progress.total_steps,
                refresh=True,
            )

    def _start_bar(self) -> "rich.progress.Progress":
        import rich.console  # only now, so that the worker need not wait for it
        import rich.progress

        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TextColumn("{task.description}"),
            console=rich.console.Console(),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.add_task("")
        self._bar.start()
        return self._bar

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None
