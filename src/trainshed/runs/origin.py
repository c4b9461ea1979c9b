"""The content of .origin: which run a folder holds, and where it last trained.

It outlives a lost status.json, and tells a run from its copies.
"""

import hashlib
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from trainshed.files.atomic import write_json
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import outputs_folder
from trainshed.runs.status import Parent, Status


class Origin(BaseModel):
    id: str
    name: str
    created: datetime
    parent: Parent | None
    places: tuple[str, str]


def read_origin(run: RunDir) -> Origin | None:
    with suppress(OSError, ValueError):
        return Origin.model_validate_json(run.origin_file.read_bytes())
    return None


def write_origin(run: RunDir, status: Status) -> None:
    origin = Origin(**status.model_dump(), places=places_of(run))
    write_json(run.origin_file, origin.model_dump(mode="json"))


def places_of(run: RunDir) -> tuple[str, str]:
    """Digests of its path, and of its path from the outputs folder, which may move as a whole."""
    path = run.path.resolve()
    return _digest(path), _digest(os.path.relpath(path, outputs_folder().resolve()))


def _digest(path: Path | str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
