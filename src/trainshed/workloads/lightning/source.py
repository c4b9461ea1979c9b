"""The data of a Lightning project, which its own datamodule reads."""

from pathlib import Path
from typing import Any, Self

from trainshed.config.schema import RunConfig


class Inputs:
    fingerprint = ""

    def __init__(self, config: RunConfig) -> None:
        self.summary: dict[str, Any] = {"datamodule": config.data.kind}
        self.warnings: list[str] = []

    def prepare(self, cache: Path, *, write: bool = True) -> Self:
        return self
