"""What the mirror's process does. mirror.py is the other end."""

import json
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import readable_runs
from trainshed.tracking.client import connect, ensure_store, reason
from trainshed.tracking.cursor import is_behind
from trainshed.tracking.mirror import END, READY, SENT, SYNCED, TROUBLE
from trainshed.tracking.sync import sync

SECONDS_BETWEEN_SYNCS = 3  # for each run that is followed: a sweep's trials need the cores
LONGEST_WAIT = 15


class Orders:
    """The runs that the store is owed, and the last thing said about each."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.owed: dict[RunDir, str] = {}
        self.closed, self._all_synced_at = False, 0.0
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        # A thread, so that a store that hangs never fills the pipe and blocks a supervisor.
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._queue.put(line)
        self._queue.put(None)

    def wait(self) -> list[RunDir]:
        """The runs to sync now: those just named, or all once a while has passed."""
        named: list[RunDir] = []
        due = self._all_synced_at + min(SECONDS_BETWEEN_SYNCS * len(self.owed), LONGEST_WAIT)
        seconds = max(0, due - time.monotonic()) if self.owed else None
        with suppress(queue.Empty):
            while (line := self._queue.get(block=not named, timeout=seconds)) is not None:
                verb, path = json.loads(line)
                named.append(RunDir(Path(path)))
                self.owed[named[-1]] = verb
            self.closed, self.owed = True, dict.fromkeys(self.owed, END)
        if self.closed or time.monotonic() >= due:
            self._all_synced_at, named = time.monotonic(), list(self.owed)
        return list(dict.fromkeys(named))


def follow(lines: Iterable[str]) -> None:
    orders = Orders(lines)
    with suppress(Exception):  # the first sync meets the same trouble, and reports it
        ensure_store()
    print(READY, flush=True)
    backlog = (other for other, status in readable_runs().items() if is_behind(other, status))
    while not orders.closed:
        worked = [_try_sync(run, orders) for run in orders.wait()]
        if orders.closed and not orders.owed:
            print(SYNCED, flush=True)
        if all(worked):
            _catch_up(backlog, seconds=SECONDS_BETWEEN_SYNCS)


def _try_sync(run: RunDir, orders: Orders) -> bool:
    try:
        run.status()  # first, or the store of an outputs folder that has moved would be made again
        sync(connect(), run)
    except Exception as error:  # whatever is wrong with a store, the next sync may succeed
        print(TROUBLE + reason(error), flush=True)
        return False
    if orders.owed[run] == END:
        del orders.owed[run]
        print(SENT, flush=True)
    return True


def _catch_up(backlog: Iterator[RunDir], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and (run := next(backlog, None)):
        with suppress(Exception):
            sync(connect(), run)
