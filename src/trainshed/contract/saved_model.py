"""What `trainshed.load` returns, and the model folder that it is opened from."""

import hashlib
import inspect
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import polars as pl
from pydantic import BaseModel

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.config.validation import locate, validate
from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.workload import Model
from trainshed.errors import UserError
from trainshed.files.text import EncodingName
from trainshed.runs.model_folder import MANIFEST, Manifest, Option

logger = logging.getLogger(__name__)

Base = TypeVar("Base")
Stored = TypeVar("Stored", bound=BaseModel)
PathLike = str | os.PathLike[str]
_OURS = ("trainshed.workloads.", "trainshed.market.")


@dataclass(frozen=True)
class Folder:
    """A model folder, and how far the names in it are trusted: importing a module runs it."""

    path: Path
    manifest: Manifest
    trusted: bool

    def content(self, name: str) -> bytes:
        return self.manifest.content(self.path, name)

    def details(self, kind: type[Stored]) -> Stored:
        """The loader's own part of model.json, with the secrets that the environment gives."""
        return validate(kind, self.manifest.revealed(), f"{self.path / MANIFEST}: details")

    def subclass(self, dotted: str, *bases: type[Base]) -> type[Base]:
        if not dotted.startswith(_OURS):
            self.require_trust(dotted)
        try:
            found = locate(dotted, "class")
        except UserError:
            raise UserError(
                f"This model needs {dotted}, which cannot be imported. "
                + ("Upgrade trainshed." if dotted.startswith(_OURS) else _NAME_THE_FOLDER)
            ) from None
        if not (isinstance(found, type) and issubclass(found, bases)):
            wanted = " or ".join(base.__name__ for base in bases)
            raise UserError(f"{self.path / MANIFEST} names {dotted}, which is no {wanted}.")
        return found

    def require_trust(self, dotted: str) -> None:
        if not self.trusted:
            raise UserError(
                f"This model runs {dotted}, which is not part of trainshed. Go on only if you "
                f"trust it. {_NAME_THE_FOLDER}"
            )


_NAME_THE_FOLDER = (
    "Name the folder of its code: --python-path FOLDER, or python_path=[FOLDER] in Python."
)


class SavedClass(BaseModel):
    """The start of a folder's details where its model is a class that a YAML named."""

    network: str
    code: str | None  # a digest of the file that defines a user's class
    settings: dict[str, Any]

    @staticmethod
    def fields_of(config: RunConfig, kind: Model) -> dict[str, Any]:
        assert config.model
        given = config.model.settings
        # With the defaults written out, a release that changes one leaves this model as it is.
        defaults = kind.Config.model_validate(given).model_dump(mode="json", by_alias=True)
        code = code_digest(kind)
        return {"network": config.model.class_path, "code": code, "settings": defaults | given}

    def located(self, folder: Folder, *bases: type[Base]) -> tuple[type[Base], Any]:
        """The class, which must derive from one of `bases`, and its `Config`."""
        kind = folder.subclass(self.network, *bases)
        if code_digest(kind) != self.code:
            logger.warning("The file that defines %s has changed since training.", self.network)
        return kind, validate(cast(Model, kind).Config, self.settings, "model")


def code_digest(kind: Any) -> str | None:
    if not kind.__module__.startswith("trainshed."):
        with suppress(OSError, TypeError):  # defined in no file
            return hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()[:16]
    return None


class SavedModel(ABC):
    """Each workload that saves a model has a subclass, which its folders name."""

    reads_text: ClassVar[bool] = False  # if so, `_parts` gets the option `encoding` too
    local_options: ClassVar[tuple[str, ...]] = ()  # others that name a file
    test_keys: ClassVar[tuple[str, ...]] = ("data.path",)  # what `evaluate` may change
    is_dated: ClassVar[bool] = False  # whether its data is split in time

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def predict(self, data: Any, /, **options: Any) -> pl.DataFrame:
        """Predictions for a path, or a polars or pandas frame."""
        return pl.concat(self.predict_in_parts(data, **options))

    def predict_in_parts(self, data: Any, /, **options: Any) -> Iterator[pl.DataFrame]:
        """The rows of `predict`, a few at a time, for results that are too large to hold."""
        return _advising_options(self._parts(data, **self.resolve_options(options)))

    def resolve_options(self, given: dict[str, Any]) -> dict[str, Option]:
        """Every option. The manifest lacks `encoding` and `joins`: a request names no file."""
        manifest = self.folder.manifest
        local = ["encoding"] * self.reads_text + ["joins"] * ("join_0.parquet" in manifest.files)
        local += self.local_options
        manifest = manifest.model_copy(
            update={"options": manifest.options | dict.fromkeys(local, "")}
        )
        options = manifest.resolve_options(given)
        validate(_Reading, {"encoding": options.get("encoding") or None})
        return options

    @abstractmethod
    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        """At least one frame, with the manifest's output columns. Every option is given."""

    def input_paths(self, data: str) -> list[str]:
        """The files, folders, globs and URLs in which `predict` may read a table or a text."""
        return [data]

    def as_text(self, part: pl.DataFrame) -> list[str] | None:
        """A passage for each row, where the command should print those and not a table."""
        return None

    def trade_as(self, config: RunConfig) -> None:  # noqa: B027 - most models trade nothing
        """Take the strategy and the costs of a run that used this model, such as a backtest."""

    def prepare_test(self, request: Request) -> PreparedTest:
        """For `trainshed evaluate`. Nothing that the model has learnt from may be scored."""
        raise UserError("This kind of model cannot be scored again. Use `trainshed predict`.")

    def export(self, path: PathLike) -> float:
        """Write ONNX. Returns the largest difference from PyTorch that the check found."""
        raise UserError("This kind of model has no ONNX form. Use `trainshed predict`.")


class _Reading(Settings):
    encoding: EncodingName | None


def _advising_options(parts: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Change `data.encoding` to `encoding` in the readers' errors, since that is what `predict`
    calls it.
    """
    try:
        yield from parts
    except UserError as error:
        error.args = (str(error).replace("data.encoding", "encoding"),)
        raise
