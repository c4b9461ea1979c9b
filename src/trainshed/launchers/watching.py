"""Who may ask for a stop, and who wants to hear of the status."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from trainshed.runs.stopping import STOP_SIGNALS, handling


@dataclass
class Watcher:
    """The user's side of a launch. One watcher may see a whole sweep."""

    on_status: Callable[[dict[str, Any]], object] | None = None
    event: threading.Event | None = None
    signum: int = 0  # the first signal received
    impatient: bool = False  # a second Ctrl-C
    error: Exception | None = None  # raised by on_status; the run is stopped first
    _signalled_at: float = 0.0

    @property
    def wants_stop(self) -> int:
        """The signal that the exit code should name, or 0."""
        asked = self.error or (self.event and self.event.is_set())
        return self.signum or (signal.SIGTERM if asked else 0)

    def tell(self, status: dict[str, Any]) -> None:
        if self.on_status and not self.error:
            try:
                self.on_status(status)
            except Exception as error:
                self.error = error

    def catching_signals(self) -> AbstractContextManager[None]:
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        return handling(STOP_SIGNALS if under_nohup else (*STOP_SIGNALS, signal.SIGHUP), self._note)

    def _note(self, signum: int, _: object) -> None:
        if not self.signum:
            self.signum, self._signalled_at = signum, time.monotonic()
        elif signum == signal.SIGINT and time.monotonic() - self._signalled_at > 1:
            self.impatient = True  # the delay: wrappers deliver one key press twice
