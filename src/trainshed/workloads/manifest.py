"""A model folder, format 1: model.json and the files that it lists. Reading it needs no torch."""

import hashlib
import json
from importlib import metadata
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints

from trainshed.config.errors import UserError
from trainshed.config.validation import validate
from trainshed.runs.files import write_atomically, write_json

FORMAT = 1
MANIFEST = "model.json"
FileName = Annotated[str, StringConstraints(pattern=r"^\w+-[0-9a-f]{16}\.\w+$")]


class Column(BaseModel):
    name: str
    type: str  # "text", "time", "number" or "integer"
    required: bool = True


class Manifest(BaseModel):
    """Keys that a later release adds are ignored; a change of meaning raises `format`."""

    format: int = FORMAT
    written_by: str
    loader: str  # a subclass of `SavedModel`
    files: dict[str, FileName]  # each stored name holds the digest of its content
    inputs: list[Column]  # what `predict` takes
    outputs: list[Column]  # and what it gives
    details: dict[str, Any]  # the loader's own

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        try:
            values = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path} cannot be read ({error}). Copy the model again.") from None
        if isinstance(found := values.get("format"), int) and found > FORMAT:
            raise UserError(f"{path} has format {found}. Upgrade trainshed.")
        return validate(cls, values, under=str(path))

    def content(self, folder: Path, name: str) -> bytes:
        path = folder / self.files.get(name, name)
        content = path.read_bytes() if path.is_file() else None
        if content is None or _stored_name(name, content) != path.name:
            state = "missing" if content is None else "damaged"
            raise UserError(f"{path} is {state}. Copy the model's whole folder again.")
        return content


def write_folder(
    folder: Path,
    loader: type,
    files: dict[str, bytes],
    *,
    inputs: list[Column],
    outputs: list[Column],
    details: dict[str, Any],
) -> None:
    """New content gets a new name and model.json comes last, so a kill leaves one whole model."""
    manifest = Manifest(
        written_by=f"trainshed {metadata.version('trainshed')}",
        loader=f"{loader.__module__}.{loader.__qualname__}",
        files={name: _stored_name(name, content) for name, content in files.items()},
        inputs=inputs,
        outputs=outputs,
        details=details,
    )
    for name, content in files.items():
        write_atomically(folder / manifest.files[name], content)
    write_json(folder / MANIFEST, manifest.model_dump())
    for name in map(PurePath, files):
        for path in folder.glob(f"{name.stem}-{'[0-9a-f]' * 16}{name.suffix}"):
            if path.name not in manifest.files.values():
                path.unlink()


def _stored_name(name: str, content: bytes) -> str:
    path = PurePath(name)
    return f"{path.stem}-{hashlib.sha256(content).hexdigest()[:16]}{path.suffix}"
