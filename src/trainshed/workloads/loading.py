"""Finding a trained model and opening it. Its folder names the class that does the rest."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import polars as pl
import yaml

from trainshed.config.parts import Settings
from trainshed.config.validation import locate, search_also, validate
from trainshed.errors import UserError
from trainshed.files.text import EncodingName
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import MANIFEST, Manifest, Option
from trainshed.runs.outputs import find_run
from trainshed.runs.paths import local_path

Base = TypeVar("Base")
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

    def subclass(self, dotted: str, base: type[Base]) -> type[Base]:
        if not dotted.startswith(_OURS):
            self.require_trust(dotted)
        try:
            found = locate(dotted, "class")
        except UserError:
            raise UserError(
                f"This model needs {dotted}, which cannot be imported. "
                + ("Upgrade trainshed." if dotted.startswith(_OURS) else _NAME_THE_FOLDER)
            ) from None
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(f"{self.path / MANIFEST} names {dotted}, which is no {base.__name__}.")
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


class TrainedModel(ABC):
    """What `trainshed.load` returns. Each workload that saves a model has a subclass."""

    reads_text: ClassVar[bool] = False  # if so, `_parts` gets the option `encoding` too

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def predict(self, data: Any, /, **options: Any) -> pl.DataFrame:
        """Predictions for a path, or a polars or pandas frame."""
        return pl.concat(self.predict_in_parts(data, **options))

    def predict_in_parts(self, data: Any, /, **options: Any) -> Iterator[pl.DataFrame]:
        """The rows of `predict`, a few at a time, for results that are too large to hold."""
        return _advising_options(self._parts(data, **self.settled(options)))

    def settled(self, given: dict[str, Any]) -> dict[str, Option]:
        """Every option. `encoding` is not in the manifest, since a served model opens no file."""
        manifest = self.folder.manifest
        if self.reads_text:
            manifest = manifest.model_copy(update={"options": manifest.options | {"encoding": ""}})
        options = manifest.settled(given)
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

    def export(self, path: PathLike) -> float:
        """Write ONNX. Returns the largest difference from PyTorch that the check found."""
        raise UserError("This kind of model has no ONNX form. Use `trainshed predict`.")


class _Reading(Settings):
    encoding: EncodingName | None


def _advising_options(parts: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The readers advise the key of training, which is an option here."""
    try:
        yield from parts
    except UserError as error:
        error.args = (str(error).replace("data.encoding", "encoding"),)
        raise


def load(run: PathLike, *, python_path: Sequence[PathLike] | None = None) -> TrainedModel:
    """Open the model of a finished run, given by its folder or its name, or a model folder.

    >>> load("outputs/runs/first").predict("bars.csv", newest=True)

    `python_path` names the folders of your own network or feature functions. A run knows them
    already; a model folder that needs such code is refused without it.
    """
    given = [python_path] if isinstance(python_path, str | os.PathLike) else python_path
    search_also(str(local_path(folder, "python_path")) for folder in given or ())
    path, trusted = Path(run).expanduser(), given is not None
    if not (path / MANIFEST).is_file():
        found = _with_model(find_run(os.fspath(run)))
        search_also(_python_path(found))
        path, trusted = found.model, True
    folder = Folder(path.absolute(), Manifest.read(path), trusted)
    return folder.subclass(folder.manifest.loader, TrainedModel)(folder)  # type: ignore[type-abstract]


def _python_path(run: RunDir) -> list[str]:
    """The one key, so that a config from another release does not keep a model from loading."""
    try:
        return list(yaml.safe_load(run.config_file.read_bytes())["python_path"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return []


def _with_model(run: RunDir) -> RunDir:
    status, saved = run.notice_loss(), (run.model / MANIFEST).is_file()
    if status.model is None:
        raise UserError(f"{run.shown} only prepared data, so it has no model.")
    if status.state != "finished":
        advice = "Follow it" if status.active else "Finish it"
        command = run.command("logs" if status.active else "resume")
        earlier = f"\nThe model that it saved before is {run.shown}/model." if saved else ""
        raise UserError(
            f"{run.shown} has not finished (state: {status.state}). {advice}: {command}{earlier}"
        )
    if not saved:
        raise UserError(f"{run.shown} has finished, but it holds no model/{MANIFEST}.")
    return run
