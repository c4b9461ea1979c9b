"""What MLflow hands to a served model, as what `predict` takes. A request never names a file."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trainshed.errors import UserError
from trainshed.runs.model_folder import Column
from trainshed.tables.frames import is_frame

WARNING = "warning"  # the reply's column for what `predict` would print
_AS_TEXT = 'Send the file\'s text instead, as JSON: {"inputs": "Date;Open;..."}.'
_OTHER_SEPARATOR = r"[;\t|]"
_DECIMAL = r"-?\d+\.\d+"


@dataclass(frozen=True)
class FileText:
    """It is read as a file with this content would be."""

    text: str


def read_request(data: Any, inputs: list[Column]) -> Any:
    """`inputs` is empty for a LightningModule, whose arrays and dicts pass as they are."""
    if isinstance(data, np.ndarray) and not data.ndim:  # JSON's text arrives so
        data = data.item()
    takes_texts = [column.type for column in inputs] == ["text"]  # prompts, or encoded images
    if isinstance(data, str) and not takes_texts and "\n" in data.strip():
        return FileText(data)
    if isinstance(data, os.PathLike) or (isinstance(data, str) and not takes_texts):
        raise UserError("An MLflow model opens no file. Give it a frame, or the file's text.")
    if not inputs:
        return data
    frame = data if is_frame(data) else _as_frame(_plain(data), inputs)
    return _undo_parsing(frame) if isinstance(frame, pd.DataFrame) and not takes_texts else frame


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_plain(each) for each in data]
    is_array = isinstance(data, np.ndarray) and data.dtype.kind != "M"
    return data.tolist() if is_array else data


def _as_frame(data: Any, inputs: list[Column]) -> pd.DataFrame:
    """From columns, from records, or from the values of a model's only column."""
    if isinstance(data, dict):
        data = [data] if all(map(pd.api.types.is_scalar, data.values())) else data
    else:
        data = list(data) if isinstance(data, list | pd.Series) else [data]
        if not all(isinstance(row, dict) for row in data):
            if len(inputs) > 1:
                raise UserError("The request names no columns. Send records, or a CSV file's text.")
            data = {inputs[0].name: data}
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise UserError(f"The request is no table: {error}.") from None


def _undo_parsing(frame: pd.DataFrame) -> pd.DataFrame | FileText:
    """MLflow reads text/csv as commas under one row of names, which many vendors' files are not."""
    index, names = frame.index.to_frame(), [str(name) for name in frame.columns]
    has_index = not isinstance(frame.index, pd.RangeIndex)
    if frame.columns.inferred_type != "string" or any(frame.index.names) or frame.empty:
        return frame
    columns = (_columns(index) if has_index else []) + _columns(frame)
    is_text = all(map(_is_text, columns))
    is_unread = has_index or is_text or re.search(_OTHER_SEPARATOR, names[0])
    if is_unread and len(columns) > 1 and _mostly_hold(columns[0], _OTHER_SEPARATOR):
        raise UserError(f"MLflow has split these rows at commas that separate nothing. {_AS_TEXT}")
    if has_index and not is_text:
        return frame
    has_no_header = all(re.search(r"\d", name) for name in names[:1] + names[-4:])
    if not (is_text or (has_no_header and any(re.fullmatch(_DECIMAL, name) for name in names))):
        return frame
    if has_index and not isinstance(frame.index, pd.MultiIndex) and len(names) > 1:
        return frame
    header = pd.DataFrame([_as_written(names)]).to_csv(header=False, index=False)
    return FileText(header + frame.to_csv(header=False, index=has_index))


def _columns(frame: pd.DataFrame) -> list[Any]:
    return [column for _, column in frame.items()]


def _mostly_hold(column: Any, pattern: str) -> bool:
    return bool(column.head(100).astype("string").str.contains(pattern, na=False).mean() > 0.5)


def _is_text(column: Any) -> bool:
    return pd.api.types.infer_dtype(column) == "string" or bool(column.isna().all())


def _as_written(names: list[str]) -> list[str]:
    """pandas calls an empty cell `Unnamed: 3`, and the second `1.5` of a first line `1.5.1`."""
    cells: list[str] = []
    for name in names:
        stem, _, count = name.rpartition(".")
        is_repeat = stem in cells and count == str(cells.count(stem))
        if is_repeat and re.fullmatch(_DECIMAL, name):
            raise UserError(f"MLflow may have changed {stem} to {name} in line 1. {_AS_TEXT}")
        cells.append(stem if is_repeat else re.sub(r"^Unnamed: \d+$", "", name))
    return cells
