"""Python's cycle collector, set for a process that imports a million objects."""

import atexit
import gc


def collect_seldom() -> None:
    """Full collections take a fifth of torch's import. Young cycles are freed as before."""
    gc.set_threshold(700, 10, 1000)
    atexit.register(gc.freeze)
