"""The handle on a process that copies runs into MLflow.

In a process of its own, a store that hangs can neither slow training nor delay the exit, and a
program that uses MLflow itself keeps its settings.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from trainshed.runs.directory import RunDir
from trainshed.tracking.cursor import Cursor, enrol
from trainshed.tracking.store import environment, shown_store

# What the process is told about a run, and the words that it answers with; one a line.
FOLLOW, END = "follow", "end"
READY, SENT, SYNCED, TROUBLE = "ready", "sent", "synced", "trouble "
START_SECONDS = 120  # to import MLflow and create a store, on a machine that may be very busy
FINISH_SECONDS = 10


class MirrorProcess:
    """It imports MLflow and creates the store at once, and sends nothing until it is told."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trainshed.tracking"],
            env=os.environ | environment(),
            stdin=subprocess.PIPE,  # closing it asks for the last syncs
            bufsize=0,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._lock = threading.RLock()
        self._answers = 0
        self._synced = self._warned = False
        self._news: list[str] = []

    def tell(self, verb: str, run: RunDir) -> None:
        enrol(run)
        with self._lock, suppress(BrokenPipeError):  # `finish` reports a process that has died
            self._input.write(json.dumps([verb, str(run.path)]).encode() + b"\n")

    def news(self) -> list[str]:
        """What the user should be told, each line once."""
        with self._lock:
            self._listen()
            news, self._news = self._news, []
        return news

    def finish(self, give_up: Callable[[], bool], patience: float = FINISH_SECONDS) -> bool:
        """Wait for the last syncs, while they advance. Returns whether the store has it all."""
        self._input.close()
        answers, deadline = 0, time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline and not give_up():
            self._listen()
            if self._answers > answers:
                answers, deadline = self._answers, time.monotonic() + patience
            time.sleep(0.05)
        self.close()
        if not self._synced:
            self._news.append(
                f"MLflow at {shown_store()} does not have all of this run. Nothing is lost: "
                "`trainshed sync` or the next run sends the rest."
            )
        return self._synced

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._process.wait()
            self._listen()

    def _listen(self) -> None:
        output = b""
        if not self._output.closed:
            with suppress(BlockingIOError):
                output = os.read(self._output.fileno(), 1 << 16)
        for line in output.decode(errors="replace").splitlines():
            self._answers += line in (READY, SENT)
            self._synced |= line == SYNCED
            if line.startswith(TROUBLE) and not self._warned:
                self._warned = True
                reason = line.removeprefix(TROUBLE)
                self._news.append(f"MLflow is not taking updates ({reason}). The run goes on.")


class Mirror:
    """Follows one run until `finish`, and meanwhile catches up on the runs that are behind."""

    shared: ClassVar[MirrorProcess | None] = None

    def __init__(self, run: RunDir) -> None:
        self.run = run
        self._process, self._is_guest = self.shared, self.shared is not None
        self._following = False
        self._last_news: list[str] = []

    @property
    def run_id(self) -> str | None:
        return Cursor.load(self.run).run_id

    def warm_up(self) -> MirrorProcess:
        """Import MLflow and create the store while the worker starts. Nothing is sent yet."""
        self._process = self._process or MirrorProcess()
        return self._process

    def start(self) -> None:
        if not self._following:
            self._following = True
            self.warm_up().tell(FOLLOW, self.run)

    def news(self) -> list[str]:
        news, self._last_news = self._last_news, []
        return news + (self._process.news() if self._process else [])

    def finish(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether the store has the whole run. The owner of a shared process waits."""
        self._following = False
        (process := self.warm_up()).tell(END, self.run)
        synced = self._is_guest or process.finish(give_up)
        self.close()
        return synced

    def close(self) -> None:
        if self._process and not self._is_guest:
            self._process.close()
            self._last_news, self._process = self.news(), None
        elif self._following:
            self.finish()


@contextmanager
def shared_process() -> Iterator[MirrorProcess]:
    """One process behind every `Mirror`: each would spend seconds and 300 MB on MLflow's import."""
    process = Mirror.shared = MirrorProcess()
    try:
        yield process
    finally:
        Mirror.shared = None
        process.close()
