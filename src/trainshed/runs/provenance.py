"""The content of provenance.json: what ran, on what, and where."""

import platform
import subprocess
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from trainshed.config.catalog import CONF
from trainshed.config.frozen import frozen
from trainshed.config.secrets import scrubber
from trainshed.runs.status import now

PACKAGES = ("trainshed", "torch", "lightning", "numpy", "polars", "hydra-core", "mlflow")
LONGEST_DIFF = 200_000
NEVER_DIFFED = ("*.env", "*.env.*", "*.pem", "*.key", "*secret*.*ml", "*credentials*", "*.ipynb")


class Code(BaseModel):
    commit: str | None = None
    diff: str = ""


class Data(BaseModel):
    fingerprint: str
    summary: dict[str, Any]
    warnings: list[str]


class Attempt(BaseModel):
    started: datetime = Field(default_factory=now)
    host: str
    code: Code
    packages: dict[str, str]
    hardware: dict[str, Any]  # hardware.choice.Choice, with `actual` beside `requested`


class Provenance(BaseModel):
    data: Data | None = None
    attempts: list[Attempt] = []


def new_attempt(hardware: dict[str, Any]) -> Attempt:
    packages = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return Attempt(host=platform.node(), code=present_code(), packages=packages, hardware=hardware)


def present_code() -> Code:
    """Of this package's checkout, or else of the project that the user works in."""
    if frozen():
        return Code(**frozen()["code"])
    folder = CONF.parent if (CONF.parent / ".git").exists() else Path.cwd()
    commit = _git(folder, "rev-parse", "HEAD").strip()
    if not commit:
        return Code()
    left_out = (f":(exclude,icase){pattern}" for pattern in NEVER_DIFFED)
    diff = _git(folder, "diff", "--no-ext-diff", "--no-color", "HEAD", "--", ".", *left_out)
    if len(diff) > LONGEST_DIFF:
        diff = diff[:LONGEST_DIFF].rpartition("\n")[0] + "\n[cut]\n"
    return Code(commit=commit, diff=scrubber()(diff))


def _git(folder: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", *words]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")
