"""Turn what a worker logs, and the way that it ends, into events."""

import logging
import os
import signal
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path

from trainshed.errors import RunError, UserError
from trainshed.files.atomic import DISK_FULL, is_disk_full
from trainshed.hardware.memory import WHAT_TO_SHRINK, is_out_of_memory
from trainshed.runs.events import Emit, Ended, Said
from trainshed.runs.nodes import REGROUP, this_node
from trainshed.runs.pulse import heartbeat
from trainshed.runs.stopping import Shrink, Stopped

_OUR_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"


def is_head() -> bool:
    if node := this_node():
        return node.head and os.environ.get("LOCAL_RANK", "0") == "0"
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK") == "0"


def outcome_of(action: Callable[[], None], emit: Emit) -> Ended:
    """Run the action and report its end. Ranks other than the head report only failure."""
    with logging_to(emit if is_head() else lambda _: None):
        ended = _attempt(action, emit)
    if ended.state == "stopped" and _has_an_agent():  # which knows whether that is the run's end
        return Ended("stopped", REGROUP)
    if is_head() or ended.state == "failed":
        emit(ended)
    return ended


def _attempt(action: Callable[[], None], emit: Emit) -> Ended:
    try:
        action()
    except Stopped as stop:
        return Ended("stopped", 128 + stop.signum)
    except Shrink as shrink:
        return Ended("failed", 1, "Out of memory.", shrink.micro_batch_size)
    except KeyboardInterrupt:
        return Ended("stopped", 128 + signal.SIGINT)
    except UserError as error:
        return Ended("failed", 2, str(error))
    except RunError as error:
        return Ended("failed", 1, str(error))
    except Exception as error:
        if _has_an_agent() and _came_from_an_exchange(error):
            emit(Said(f"An exchange between the nodes failed: {str(error).splitlines()[0][:300]}"))
            return Ended("stopped", REGROUP)
        if is_disk_full(error):
            return Ended("failed", 1, DISK_FULL)
        if is_out_of_memory(error):  # where no smaller micro-batch helps
            return _out_of_memory(error)
        emit(Said(_traceback_of(error)))
        return Ended("failed", 1, f"{type(error).__name__}: {error}"[:1000])
    return Ended("finished", 0)


def _traceback_of(error: Exception) -> str:
    """From where it entered the user's own code, if it did."""
    whole = traceback.TracebackException.from_exception(error)
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), _OUR_FOLDER, "<")
    frames = list(dropwhile(lambda frame: frame.filename.startswith(libraries), whole.stack))
    if frames:
        theirs = (frame for frame in frames if not frame.filename.startswith(_OUR_FOLDER))
        whole.stack = traceback.StackSummary.from_list(theirs)
    return "".join(whole.format()).rstrip()


def _out_of_memory(error: Exception) -> Ended:
    detail = str(error).partition("\n")[0][:200] or type(error).__name__
    if heartbeat.phase == "starting":
        return Ended("failed", 2, f"The model is too large ({detail}). {WHAT_TO_SHRINK}")
    if heartbeat.phase == "preparing":
        return Ended("failed", 2, f"Out of memory before training ({detail}). {WHAT_TO_SHRINK}")
    return Ended("failed", 1, f"Out of memory ({detail}). Free some, or use a larger machine.")


def _has_an_agent() -> bool:
    return bool((node := this_node()) and node.meeting)


def _came_from_an_exchange(error: Exception) -> bool:
    """gloo raises plain RuntimeErrors, which name its source files."""
    is_torchs = any(kind.__name__ == "DistError" for kind in type(error).__mro__)
    return is_torchs or (isinstance(error, RuntimeError) and "gloo" in str(error).lower())


@contextmanager
def logging_to(send: Emit) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(Said(record.getMessage(), warning=record.levelno >= logging.WARNING))

    logger = logging.getLogger("trainshed")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [Forward()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
