"""A trial's validation losses, read from its run directory as it grows, whatever its launcher."""

import itertools

from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import read_rows


class Curve:
    def __init__(self, run: RunDir, *, has_folds: bool) -> None:
        # The first fold alone gives the objective: later ones validate on what it tests on.
        self._file = (run.fold(0) if has_folds else run).metrics
        self._offset = 0
        self._losses: dict[int, float] = {}

    @property
    def last_step(self) -> int:
        return max(self._losses, default=0)

    def read(self) -> list[float]:
        """The best loss so far at each validation, since a run is scored at its best."""
        for row, offset in read_rows(self._file, self._offset):
            self._offset = offset
            if "val/loss" in row.metrics and "objective" not in row.metrics:
                self._losses[row.step] = row.metrics["val/loss"]  # a step may be done again
        return list(itertools.accumulate(self._losses.values(), min))
