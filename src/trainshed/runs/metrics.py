"""metrics.jsonl: one row for each time that something was logged."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trainshed.files.atomic import append

SYSTEM = "system/"  # the step of these metrics is a time, so it never goes back


class Row(NamedTuple):
    attempt: int
    step: int
    time: float
    metrics: dict[str, float]
    unranked: bool = False  # a result without an objective; stored only where it is true

    @property
    def is_training(self) -> bool:
        return "train/loss" in self.metrics or "throughput/steps_per_second" in self.metrics

    @property
    def is_result(self) -> bool:
        return "objective" in self.metrics or self.unranked


class Point(NamedTuple):
    value: float
    time: float
    is_result: bool


class History:
    """Each metric by step, for the weights that were kept.

    After a kill, training goes back to a checkpoint. What was logged beyond it is dropped, whether
    or not those steps are done again.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        self.curves: dict[str, dict[int, Point]] = {}  # each in the order of its steps
        for row in rows:
            self._add(row)

    def _add(self, row: Row) -> None:
        if row.is_training or row.is_result:
            for name, curve in self.curves.items():
                # A later stage, such as boosting, counts on from the step that the result names.
                is_later_stage = row.is_result and next(iter(curve), 0) > row.step
                if not name.startswith(SYSTEM) and not is_later_stage:
                    _drop_after(curve, row.step)
        for name, value in row.metrics.items():
            curve = self.curves.setdefault(name, {})
            if not name.startswith(SYSTEM):
                _drop_after(curve, row.step)
            # A result repeats the best validation, which must not replace the last one.
            if not row.is_result or row.step not in curve or curve[row.step].is_result:
                curve[row.step] = Point(value, row.time, row.is_result)


def _drop_after(curve: dict[int, Point], step: int) -> None:
    while curve and next(reversed(curve)) > step:
        curve.popitem()


def append_row(path: Path, attempt: int, step: int, values: Mapping[str, float | None]) -> None:
    """Values that are not finite are left out: JSON has no spelling for them.

    The key `objective` marks the row of a run's result, also where its value is None.
    """
    if finite := {
        key: float(value)
        for key, value in values.items()
        if value is not None and math.isfinite(value)
    }:
        row = {"attempt": attempt, "step": step, "time": round(time.time(), 3), "metrics": finite}
        if "objective" in values and "objective" not in finite:
            row["unranked"] = True
        append(path, json.dumps(row) + "\n")


def read_rows(path: Path, offset: int = 0) -> Iterator[tuple[Row, int]]:
    """The whole rows after a byte offset, each with the offset that follows it."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                return  # still being written
            offset += len(line)
            try:
                row = Row(**json.loads(line))
            except (ValueError, TypeError):
                continue  # cut short by a kill
            yield row, offset
