"""What the mirror's process does. mirror.py is the other end."""

import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import readable_runs
from trainshed.tracking.client import connect, ensure_store, reason
from trainshed.tracking.cursor import is_behind
from trainshed.tracking.mirror import READY, SYNCED, TROUBLE
from trainshed.tracking.sync import sync

SECONDS_BETWEEN_SYNCS = 3


def follow(run: RunDir) -> None:
    with suppress(Exception):  # the first sync meets the same trouble, and reports it
        ensure_store()
    print(READY, flush=True)
    if not os.read(sys.stdin.fileno(), 1):
        return
    backlog = (other for other, status in readable_runs().items() if is_behind(other, status))
    wait = 0
    while not select.select([sys.stdin], [], [], wait)[0]:
        wait = SECONDS_BETWEEN_SYNCS
        if _try_sync(run):
            _catch_up(backlog, seconds=SECONDS_BETWEEN_SYNCS)
    if _try_sync(run):
        print(SYNCED, flush=True)
        _catch_up(backlog, seconds=SECONDS_BETWEEN_SYNCS)


def _try_sync(run: RunDir) -> bool:
    try:
        sync(connect(), run)
    except Exception as error:  # whatever is wrong with a store, the next sync may succeed
        print(TROUBLE + reason(error), flush=True)
        return False
    return True


def _catch_up(backlog: Iterator[RunDir], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and (run := next(backlog, None)):
        with suppress(Exception):
            sync(connect(), run)
