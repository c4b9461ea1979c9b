"""The data of a workload that exists only in tests, written as a user would write one."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainshed.config.parts import Settings


@dataclass
class Table:
    x: np.ndarray
    y: np.ndarray
    fingerprint: str
    summary: dict
    warnings: list = field(default_factory=list)


class ToyData:
    class Config(Settings):
        path: str | None
        rows: int

    def __init__(self, config):
        self.config = config

    def prepare(self, cache, *, write=True):
        seed = int(Path(self.config.path).read_text()) if self.config.path else 0
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(self.config.rows + 50, 3)).astype("float32")
        y = (x @ [1, -2, 0.5] + rng.normal(size=len(x))).astype("float32")
        return Table(x, y, f"{seed:032}", {"rows": self.config.rows, "seed": seed})
