"""`launcher.in_process=true`: the worker runs in the supervisor's own process."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainshed.runs.directory import RunDir
from trainshed.runs.events import Emit, Ended
from trainshed.runs.stopping import STOP_SIGNALS, StopRequest, handling


def work_here(run: RunDir, env: dict[str, str], emit: Emit, stop: StopRequest) -> Ended:
    from trainshed.worker.outcome import outcome_of
    from trainshed.worker.work import work

    def work_until_signalled() -> None:
        with handling(STOP_SIGNALS, stop.at_once):
            work(run, emit, stop)

    with _environment(env):
        return outcome_of(work_until_signalled, emit)


@contextmanager
def ticking(tick: Callable[[], None], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def tick_until_done() -> None:
        while not done.wait(seconds):
            tick()

    thread = threading.Thread(target=tick_until_done, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def _environment(more: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in more}
    os.environ.update(more)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
