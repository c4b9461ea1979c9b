"""metrics.jsonl: one row for each time that something was logged."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trainshed.runs.files import append


class Row(NamedTuple):
    attempt: int
    step: int
    time: float
    metrics: dict[str, float]


def append_row(path: Path, attempt: int, step: int, values: Mapping[str, float | None]) -> None:
    """Values that are not finite are left out: JSON has no spelling for them."""
    if finite := {
        key: float(value)
        for key, value in values.items()
        if value is not None and math.isfinite(value)
    }:
        row = Row(attempt, step, round(time.time(), 3), finite)
        append(path, json.dumps(row._asdict()) + "\n")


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
