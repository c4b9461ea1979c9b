"""Carry the pulses of one group's ranks to the head's supervisor, and its verdict back."""

import os
from contextlib import suppress

from torch.distributed import Store  # type: ignore[attr-defined]

from trainshed.runs.pulse import EVERY_RANK, Pulse

PULSES = "TRAINSHED_PULSES"

PIPE_BYTES = 1 << 20  # more than a pipe holds, so that a read ends with a whole line


class Relay:
    """Each agent makes one before it starts its workers, which find it in their environment."""

    def __init__(self, store: Store, *, head: bool) -> None:
        self._store, self._head = store, head
        self._pipe = os.pipe()
        os.set_blocking(self._pipe[0], False)
        os.environ[PULSES] = f"/proc/{os.getpid()}/fd/{self._pipe[1]}"

    def carry(self) -> None:
        with suppress(BlockingIOError):
            self._store.queue_push("pulses", os.read(self._pipe[0], PIPE_BYTES))
        for _ in range(self._store.queue_len("pulses") if self._head else 0):
            _write(self._store.queue_pop("pulses"))

    def declare_stall(self) -> None:
        self._store.set("stalled", "")

    def is_stalled(self) -> bool:
        return self._store.check(["stalled"])

    def close(self) -> None:
        """Between groups there are no ranks, and their silence means nothing."""
        for descriptor in self._pipe:
            os.close(descriptor)
        if self._head:
            _write(Pulse(EVERY_RANK, "ended").line())


def _write(lines: bytes) -> None:
    for line in lines.splitlines(keepends=True):  # one by one, so that no other output splits one
        os.write(1, line)
