"""The content of .away: a run's supervisor works elsewhere, and not all of it has come home."""

from typing import Any

from pydantic import BaseModel


class Away(BaseModel, frozen=True):
    launcher: str
    host: str  # as the user knows it
    job: str  # the class that reaches it, a `launchers.remote.job.Job`
    address: dict[str, Any]  # what that class needs
