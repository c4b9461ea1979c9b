"""Asking a worker to stop, and its answer."""

import signal
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class StopRequest:
    signum: int = 0  # 0: nobody has asked

    def ask(self, signum: int = signal.SIGTERM, _frame: object = None) -> None:
        """Also a signal handler. The first request decides the exit code."""
        self.signum = self.signum or signum


class Stopped(BaseException):
    """Raised once the state is safe on disk. Not an `Exception`, so that nothing swallows it."""

    def __init__(self, signum: int) -> None:
        self.signum = signum
