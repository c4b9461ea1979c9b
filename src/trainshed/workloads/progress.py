"""Progress and stops for a stage in plain code. A step is one of the items to get through."""

import math
import time
from collections.abc import Callable

from trainshed.contract.workload import Job
from trainshed.runs.events import Progress
from trainshed.runs.stopping import Stopped

SECONDS_BETWEEN_EVENTS = 0.25
SECONDS_BETWEEN_ROWS = 5


class ProgressReporter:
    """Tells the supervisor and the metrics file how far the head has come."""

    def __init__(self, job: Job, first_step: int, total: int) -> None:
        self._job, self._first_step, self._total = job, first_step, total
        self._began = time.monotonic()
        self._sent_at = self._logged_at = -math.inf

    def report(self, step: int, metrics: dict[str, float]) -> None:
        """After the first call, a `UserError` no longer undoes the attempt."""
        now, is_last = time.monotonic(), step == self._total
        speed = (step - self._first_step) / max(now - self._began, 1e-9)
        if is_last or now - self._sent_at >= SECONDS_BETWEEN_EVENTS:
            left = (self._total - step) / speed if speed else None
            self._job.emit(Progress(step, self._total, 0, 0, None, left))
            self._sent_at = now
        if is_last or now - self._logged_at >= SECONDS_BETWEEN_ROWS:
            self._job.log(step, metrics | ({"throughput/items_per_second": speed} if speed else {}))
            self._logged_at = now


def stop_if_asked(job: Job, save: Callable[[], None]) -> None:
    """Every rank calls it at the same points. If any got a signal, all stop once the head saved."""
    mine = job.stop.signum
    signals, askers = job.ranks.sum(mine, bool(mine))
    if askers:
        if job.ranks.is_head:
            save()
        job.ranks.sum(0)  # a barrier
        raise Stopped(mine or round(signals / askers))
