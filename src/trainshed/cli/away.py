"""The verbs' way with a run that is on another machine or in Slurm."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.errors import RunError
from trainshed.launchers.console import Console
from trainshed.launchers.remote.follower import Follower, LogReader
from trainshed.launchers.remote.job import Interrupted, Unreachable
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Lock


@contextmanager
def _follower(
    run: RunDir, reader: LogReader | None, *, stopping: bool
) -> Iterator[Follower | None]:
    """None if the run is not away, or if another command follows it already."""
    lock = Lock.acquire(run.lock_file, wait=0.3) if run.remote_file.exists() else None
    if lock is None:
        yield None
        return
    watcher = Watcher()
    with lock, watcher.catching_signals():
        if not run.remote_file.exists():  # it came home while we waited
            yield None
            return
        follower = Follower(
            run, watcher, reader or LogReader(run, Console(), quiet=True), stops=False
        )
        try:
            yield follower
        except Unreachable as error:
            raise RunError(f"{error}\n{follower.job.advice(stopping=stopping)}") from None
        except Interrupted:
            pass
    if watcher.signum:
        raise KeyboardInterrupt


def catch_up(run: RunDir, reader: LogReader | None = None) -> None:
    with _follower(run, reader, stopping=False) as follower:
        if follower:
            follower.catch_up()


def follow(run: RunDir, reader: LogReader | None = None, *, stopping: bool = False) -> None:
    with _follower(run, reader, stopping=stopping) as follower:
        if follower and stopping:
            follower.job.stop()  # at once, so that a host out of reach is reported at once
            run.stop_request.touch()
        if follower:
            follower.follow()
