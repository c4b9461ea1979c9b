"""Asking a worker to stop, and its answer."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class StopRequest:
    signum: int = 0  # 0: nobody has asked

    def ask(self, signum: int = signal.SIGTERM) -> None:
        """The first request decides the exit code."""
        self.signum = self.signum or signum

    def at_next_step(self, signum: int, _: object) -> None:
        """The signal handler during a fit. A second Ctrl-C does not wait."""
        if self.signum and signum == signal.SIGINT:
            raise Stopped(self.signum)
        self.ask(signum)

    def at_once(self, signum: int, _: object) -> None:
        """The signal handler while there is nothing to save."""
        self.ask(signum)
        raise Stopped(self.signum)


@contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Does nothing outside the main thread, which alone gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {signum: signal.signal(signum, handler) for signum in signals if is_main}
    try:
        yield
    finally:
        for signum, theirs in before.items():
            signal.signal(signum, signal.SIG_DFL if theirs is None else theirs)


class Shrink(BaseException):
    """Memory ran out, and the worker is to start again with this micro-batch size."""

    def __init__(self, micro_batch_size: int) -> None:
        self.micro_batch_size = micro_batch_size


class Stopped(BaseException):
    """Raised once the state is safe on disk. Not an `Exception`, so that nothing swallows it."""

    def __init__(self, signum: int) -> None:
        self.signum = signum
