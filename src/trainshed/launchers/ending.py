"""How an attempt ended, from what its worker said and how its process went."""

import signal

from trainshed.hardware.memory import WHAT_TO_SHRINK
from trainshed.runs.events import Ended
from trainshed.runs.pulse import Phase


def judge(said: Ended | None, exit_code: int | None, signum: int, *, has_result: bool) -> Ended:
    """A run is finished when its result exists, whatever the process says."""
    if said and said.state == "finished" and has_result:
        return said
    if said and said.state == "failed":
        return said
    if signum:
        return Ended("stopped", 128 + signum)
    if said and said.state == "stopped":
        return said
    if exit_code in (-signal.SIGINT, -signal.SIGTERM):
        return Ended("stopped", 128 - exit_code)
    if exit_code == -signal.SIGKILL:
        return Ended("failed", 1, "The worker was killed, perhaps for want of memory.")
    return Ended("failed", 1, f"The worker ended with code {exit_code} and no result.")


def killed_for_memory(phase: Phase, saved_step: int | None) -> Ended:
    """Without a trained step on disk, a resume would only do the same again."""
    cause = "Memory ran out, and the kernel killed the worker"
    if saved_step:
        return Ended("failed", 1, f"{cause}. Free some, or lower micro_batch_size.")
    if phase == "preparing":
        fix = "Start a new run with less data, or on a machine with more free memory."
        return Ended("failed", 1, f"{cause} as it prepared the data. {fix}")
    return Ended("failed", 1, f"{cause} before any training was saved. {WHAT_TO_SHRINK}")
