"""Preparing data may run a network, before the run has taken up its hardware."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.config.schema import Hardware

VISIBLE = "CUDA_VISIBLE_DEVICES"


@contextmanager
def keeping_to(hardware: Hardware) -> Iterator[None]:
    """With hardware=cpu, no GPU is visible inside."""
    before = os.environ.get(VISIBLE)
    if hardware.tier == "cpu":
        os.environ[VISIBLE] = ""
    try:
        yield
    finally:
        os.environ.pop(VISIBLE, None)
        os.environ.update({} if before is None else {VISIBLE: before})
