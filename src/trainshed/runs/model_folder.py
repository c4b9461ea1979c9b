"""A model folder, format 1: model.json and the files that it lists. Reading it needs no torch."""

import hashlib
import json
import os
from importlib import metadata
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, TypeAdapter, ValidationError

from trainshed.config.secret_patterns import Keys, map_values
from trainshed.config.secrets import (
    REFERENCE,
    UNMISTAKABLE,
    expand,
    references_in,
    treat_as_secret,
)
from trainshed.config.validation import refuse, validate
from trainshed.errors import UserError, suggest
from trainshed.files.atomic import write_atomically, write_json
from trainshed.runs.directory import RunDir

FORMAT = 1
MANIFEST = "model.json"
FileName = Annotated[str, StringConstraints(pattern=r"^\w+-[0-9a-f]{16}\.\w+$")]
Option = bool | int | float | str
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Column(BaseModel):
    name: str
    type: str  # "text", "time", "number", "integer" or "boolean"
    required: bool = True


class Manifest(BaseModel):
    """Keys that a later release adds are ignored; a change of meaning raises `format`."""

    format: int = FORMAT
    written_by: str
    loader: str  # a subclass of `SavedModel`
    files: dict[str, FileName]  # each stored name holds the digest of its content
    inputs: list[Column]  # what `predict` takes
    outputs: list[Column]  # and what it gives
    options: dict[str, Option]  # its keywords, with their defaults
    details: dict[str, Any]  # the loader's own
    secrets: list[str] = []  # environment variables that `details` refers to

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

    def resolve_options(self, given: dict[str, Any]) -> dict[str, Option]:
        """Every option, in the type of its default. Text such as `40` or `true` is converted."""
        options, problems = dict(self.options), []
        for name, value in given.items():
            if name not in options:
                problems.append(f"This model takes no option {name}. {self._offer(name)}")
            elif value is not None:
                try:
                    options[name] = _converted(value, kind := type(options[name]))
                except ValidationError:
                    problems.append(f"{name}={value}: must be {_WANTED[kind]}.")
        refuse(problems)
        return options

    def _offer(self, name: str) -> str:
        listed = " ".join(f"{key}={json.dumps(value)}" for key, value in self.options.items())
        offer = f"Its options and their defaults: {listed}" if listed else "It has none."
        return f"{suggest(name, self.options, most=0)} {offer}".strip()

    def revealed(self) -> dict[str, Any]:
        """The details, with the secrets that the environment gives."""
        if unset := [name for name in self.secrets if name not in os.environ]:
            raise UserError(
                f"This model needs a secret, which it does not store. Set {' and '.join(unset)}."
            )

        def show(_: Keys, __: Keys, text: str | int) -> Any:
            names = set(REFERENCE.findall(str(text)))
            return expand(str(text)) if names and names <= set(self.secrets) else text

        treat_as_secret(self.secrets)
        return map_values(self.details, show) if self.secrets else self.details


def write_folder(
    run: RunDir,
    loader: type,
    files: dict[str, bytes],
    *,
    inputs: list[Column],
    outputs: list[Column],
    options: dict[str, Option],
    details: dict[str, Any],
) -> None:
    """New content gets a new name and model.json comes last, so a kill leaves one whole model."""
    folder, (details, secrets) = run.model, _concealed(details, run)
    manifest = Manifest(
        written_by=f"trainshed {metadata.version('trainshed')}",
        loader=f"{loader.__module__}.{loader.__qualname__}",
        files={name: _stored_name(name, content) for name, content in files.items()},
        inputs=inputs,
        outputs=outputs,
        options=options,
        details=details,
        secrets=secrets,
    )
    for name, content in files.items():
        write_atomically(folder / manifest.files[name], content)
    write_json(folder / MANIFEST, manifest.model_dump())
    for file in map(PurePath, files):
        for path in folder.glob(f"{file.stem}-{'[0-9a-f]' * 16}{file.suffix}"):
            if path.name not in manifest.files.values():
                path.unlink()


def copy_folder(source: Path, folder: Path) -> None:
    """Replace one model by another, with the same care as `write_folder`."""
    names = [*Manifest.read(source).files.values(), MANIFEST]
    for name in names:
        write_atomically(folder / name, (source / name).read_bytes())
    for path in folder.iterdir():
        if path.name not in names and path.is_file():
            path.unlink()


def _converted(value: Any, kind: type[Option]) -> Option:
    rules = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
    plain = os.fspath(value) if isinstance(value, os.PathLike) else value
    return TypeAdapter(kind, config=rules).validate_python(plain)


def _stored_name(name: str, content: bytes) -> str:
    path = PurePath(name)
    return f"{path.stem}-{hashlib.sha256(content).hexdigest()[:16]}{path.suffix}"


def _concealed(details: dict[str, Any], run: RunDir) -> tuple[dict[str, Any], list[str]]:
    """Put back the references that the run's config holds, in place of their values."""
    stored: list[tuple[str, str, Any]] = []  # the key, its text in the config, and its value

    def note(path: Keys, _: Keys, text: str | int) -> None:
        if isinstance(text, str) and path[0] in ("model", "data") and expand(text) != text:
            stored.append((_key(path), text, expand(text)))

    def hide(node: Any, path: Keys) -> Any:
        for key, text, value in stored:
            # A short value may equal another by chance. A Config may have made a number of it.
            if (key == _key(path) or len(str(value)) >= UNMISTAKABLE) and str(node) == str(value):
                return text
        if isinstance(node, dict):
            return {key: hide(value, (*path, key)) for key, value in node.items()}
        if isinstance(node, list):
            return [hide(value, path) for value in node]
        return node

    map_values(run.config().dump(), note)
    details = hide(json.loads(json.dumps(details)), ()) if stored else details
    referred = references_in([text for _, text, _ in stored])
    return details, [name for name in references_in(details) if name in referred]


def _key(path: Keys) -> str:
    return next((word for word in reversed(path) if not word.isdigit()), "")
