"""The handle on a process that copies runs into MLflow.

In a process of its own, a store that hangs can neither slow training nor delay the exit, and a
program that uses MLflow itself keeps its settings.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from trainshed.runs.directory import RunDir
from trainshed.tracking.cursor import Cursor, enrol
from trainshed.tracking.store import environment, shown_store

# The words that the process answers with, one a line.
READY, SYNCED, TROUBLE = "ready", "synced", "trouble "
START_SECONDS = 120  # to import MLflow and create a store, on a machine that may be very busy
FINISH_SECONDS = 10


class Mirror:
    """Follows one run until `finish`, and meanwhile catches up on the runs that are behind."""

    def __init__(self, run: RunDir) -> None:
        self.run = run
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._ready = self._synced = self._warned = False
        self._news: list[str] = []

    @property
    def run_id(self) -> str | None:
        return Cursor.load(self.run).run_id

    def warm_up(self) -> subprocess.Popen[bytes]:
        """Import MLflow and create the store while the worker starts. Nothing is sent yet."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trainshed.tracking", str(self.run.path)],
                env=os.environ | environment(),
                stdin=subprocess.PIPE,  # a byte starts the syncs, and closing it asks for the last
                bufsize=0,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._process.stdout
            os.set_blocking(self._process.stdout.fileno(), False)
        return self._process

    def start(self) -> subprocess.Popen[bytes]:
        process = self.warm_up()
        if not self._started:
            self._started = True
            enrol(self.run)
            assert process.stdin
            with suppress(BrokenPipeError):  # `finish` reports a process that has died
                process.stdin.write(b"\n")
        return process

    def close(self) -> None:
        if process := self._process:
            with process:
                process.kill()
                process.wait()
                self._listen()
            self._process = None

    def news(self) -> list[str]:
        """What the user should be told, each line once."""
        self._listen()
        news, self._news = self._news, []
        return news

    def finish(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait a little for the last sync. Returns whether the store has the whole run."""
        process = self.start()
        assert process.stdin
        process.stdin.close()
        for seconds, over in (
            (START_SECONDS, lambda: self._ready),
            (FINISH_SECONDS, lambda: False),
        ):
            deadline = time.monotonic() + seconds
            while process.poll() is None and time.monotonic() < deadline:
                self._listen()
                if over() or give_up():
                    break
                time.sleep(0.05)
        self.close()
        if not self._synced:
            self._news.append(
                f"MLflow at {shown_store()} does not have all of this run. Nothing is lost: "
                "`trainshed sync` or the next run sends the rest."
            )
        return self._synced

    def _listen(self) -> None:
        output = b""
        if self._process and self._process.stdout:
            with suppress(BlockingIOError):
                output = os.read(self._process.stdout.fileno(), 1 << 16)
        for line in output.decode(errors="replace").splitlines():
            self._ready |= line == READY
            self._synced |= line == SYNCED
            if line.startswith(TROUBLE) and not self._warned:
                self._warned = True
                reason = line.removeprefix(TROUBLE)
                self._news.append(f"MLflow is not taking updates ({reason}). The run goes on.")
