"""What MLflow imports to open a model that a run logged. Models name this module."""

import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from mlflow.exceptions import MlflowException

from trainshed.contract.saved_model import SavedModel
from trainshed.errors import UserError
from trainshed.tables.frames import UNNAMED
from trainshed.tracking.requests import WARNING, FileText, read_request
from trainshed.workloads.loading import load

# pandas' plain columns would put NaN in the reply, which is not JSON.
_NULLABLE: dict[Any, str] = {
    pl.Float32: "Float64",
    pl.Float64: "Float64",
    pl.Int64: "Int64",
    pl.String: "string",
}


class Served:
    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """pandas out. A LightningModule also takes arrays, and then gives arrays."""
        manifest = self.model.folder.manifest
        try:
            with _collecting_warnings() as warnings:
                frame = self._predict(read_request(model_input, manifest.inputs), params or {})
        except UserError as error:  # the server hides the message of any other kind
            raise MlflowException.invalid_parameter_value(str(error)) from None
        if not isinstance(frame, pl.DataFrame):
            return frame
        optional = {column.name for column in manifest.outputs if not column.required}
        gaps = (cells for cells in frame if cells.name in optional or cells.has_nulls())
        kinds = {cells.name: _NULLABLE[cells.dtype] for cells in gaps if cells.dtype in _NULLABLE}
        reply = frame.to_pandas().astype(kinds)
        if manifest.outputs:  # a client never sees the server's log
            reply[WARNING] = " ".join(dict.fromkeys(warnings)) or None
        return reply

    def _predict(self, data: Any, options: dict[str, Any]) -> Any:
        if not isinstance(data, FileText):
            return self.model.predict(data, **options)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, f"{UNNAMED}.csv")  # a series without a name gets its file's
            file.write_bytes(data.text.encode(errors="replace"))
            told = {"encoding": "utf-8"} if self.model.reads_text else {}
            try:
                return self.model.predict(file, **options | told)
            except UserError as error:
                raise UserError(str(error).replace(str(file), "The request")) from None


class _Collector(logging.Handler):
    """The server answers each request in a thread, and one must not get another's warnings."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages, self._thread = list[str](), threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:
            self.messages.append(record.getMessage())
            if not logging.root.handlers and logging.lastResort:  # as without this handler
                logging.lastResort.handle(record)


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    logger, collector = logging.getLogger("trainshed"), _Collector()
    if not logger.isEnabledFor(logging.WARNING):
        logger.setLevel(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> Served:
    """Any MLflow model names code to run, so this one's own code is trusted as well."""
    return Served(load(path, python_path=model_config["python_path"]))
