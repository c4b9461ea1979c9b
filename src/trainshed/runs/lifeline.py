"""A process that works for a supervisor never outlives it."""

import ctypes
import os
import select
import signal
import sys
import threading

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def die_with_supervisor() -> None:
    """The kernel ends a direct child, even a hung one. Ranks under torchrun watch the pipe."""
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_watch_output, args=(os.dup(1),), daemon=True).start()


def _watch_output(descriptor: int) -> None:
    watch = select.poll()
    watch.register(descriptor, select.POLLERR)  # set once the supervisor's end is closed
    watch.poll()
    os.kill(os.getpid(), signal.SIGKILL)


def die_with_input() -> None:
    """For a container, which no parent's death reaches: the engine closes its standard input."""
    threading.Thread(target=_watch_input, daemon=True).start()


def _watch_input() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGKILL)
