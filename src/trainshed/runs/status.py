"""The content of status.json."""

import uuid
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

FORMAT = 1
State = Literal["queued", "running", "finished", "failed", "stopped", "lost"]


def now() -> datetime:
    return datetime.now(UTC)


class Parent(BaseModel):
    """The sweep of a trial, or the run of a fold."""

    id: str
    name: str


class Status(BaseModel):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    name: str
    model: str | None
    state: State = "queued"
    attempt: int = 0
    step: int = 0
    total_steps: int | None = None
    epoch: int = 0
    checkpoint_step: int | None = None  # None until training has begun
    error: str | None = None
    exit_code: int | None = None
    created: datetime = Field(default_factory=now)
    heartbeat: datetime = Field(default_factory=now)
    host: str | None = None
    pid: int | None = None  # of the supervisor
    mlflow_run_id: str | None = None
    parent: Parent | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")
