"""Preprocessing that is a job of its own: long, resumable, and with files as its product.

A data source that has such a job gives `conversion(prepared)`; see `config.parts.Converting`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from trainshed.contract.workload import Job
from trainshed.runs.events import Checkpointed, Progress
from trainshed.runs.stopping import STOP_SIGNALS, Stopped, handling

SECONDS_BETWEEN_EVENTS = 0.25
SECONDS_BETWEEN_ROWS = 5


@dataclass(frozen=True)
class Converted:
    """It is stored in result.json."""

    verdict: str
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)  # `notes` qualify the verdict


class Conversion(Protocol):
    def run(self, job: Job) -> None:
        """Continue from what the run directory holds. Every rank calls it; only the head writes."""

    def conclude(self, job: Job) -> Converted:
        """Write the report's sections. Only the head calls it."""


class Tally:
    """A conversion's line to its supervisor. A step is one of the items to get through."""

    def __init__(self, job: Job, total: int) -> None:
        self._job, self._total = job, total
        self._first: tuple[float, int] | None = None  # when this attempt began, and at which step
        self._sent_at = self._logged_at = -float("inf")

    def reached(self, step: int, metrics: dict[str, float]) -> None:
        """From the head. After the first call, a `UserError` no longer undoes the attempt."""
        now, is_last = time.monotonic(), step == self._total
        self._first = self._first or (now, step)
        speed = (step - self._first[1]) / max(now - self._first[0], 1e-9)
        if is_last or now - self._sent_at >= SECONDS_BETWEEN_EVENTS:
            left = (self._total - step) / speed if speed else None
            self._job.emit(Progress(step, self._total, 0, 0, None, left))
            self._sent_at = now
        if is_last or now - self._logged_at >= SECONDS_BETWEEN_ROWS:
            self._job.log(step, metrics | ({"throughput/items_per_second": speed} if speed else {}))
            self._logged_at = now

    def saved(self, step: int) -> None:
        """From the head: a resume would start here, so the run has work to lose."""
        self._job.emit(Checkpointed(step))

    def stop_if_asked(self, save: Callable[[], None]) -> None:
        """Every rank calls it at the same points. They all stop once the head has saved."""
        ranks, stop = self._job.ranks, self._job.stop
        mine = stop.signum
        signals, askers = ranks.sum(mine, bool(mine))
        if askers:
            if ranks.is_head:
                save()
            ranks.sum(0)
            raise Stopped(mine or round(signals / askers))


@contextmanager
def tallying(job: Job, total: int) -> Iterator[Tally]:
    """Inside, a signal waits for `stop_if_asked`."""
    with handling(STOP_SIGNALS, job.stop.at_next_step):
        yield Tally(job, total)
