"""Frames in memory: telling polars' and pandas' from other objects, reading and writing them."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import polars as pl

from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.tables.header import column_names
from trainshed.tables.sheet import Sheet, check_columns, sheet_of

if TYPE_CHECKING:
    import pandas as pd

UNNAMED = "series"  # what a frame's one series is called, if no column names it
_LABEL = "The frame"


def is_pandas(data: object) -> "TypeGuard[pd.DataFrame | pd.Series[Any]]":
    """Without importing pandas: whoever has made such an object has imported it."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def is_frame(data: object) -> bool:
    """Whether it is a polars or pandas table, as opposed to one column or a path."""
    return isinstance(data, pl.DataFrame | pl.LazyFrame) or (is_pandas(data) and data.ndim == 2)


def to_polars(data: object) -> pl.DataFrame:
    """A pandas index becomes columns, unless it only numbers the rows."""
    return _with_header(data)[0]


def sheet_of_frame(data: object) -> Sheet:
    frame, header = _with_header(data)
    return sheet_of(frame, UNNAMED, _LABEL, header, {"format": "frame"}, first_line=0)


def _with_header(data: object) -> tuple[pl.DataFrame, list[list[str]]]:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        frame = data.lazy().collect()
        header, columns = [frame.columns], frame.get_columns()
    elif is_pandas(data):
        header, columns = _from_pandas(data)
    else:
        raise UserError(f"Expected a polars or pandas DataFrame, not {type(data).__name__}.")
    if not columns:
        raise UserError(f"{_LABEL} has no columns.")
    check_columns(len(columns), _LABEL)
    return pl.DataFrame(dict(zip(column_names(header), columns, strict=True))), header


def _from_pandas(frame: Any) -> tuple[list[list[str]], list[pl.Series]]:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    levels = range(frame.columns.nlevels)
    header = [[str(name) for name in frame.columns.get_level_values(i)] for i in levels]
    columns = [_series(frame.iloc[:, i]) for i in range(frame.shape[1])]
    indexes = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    indexes = [x for x in indexes if x.name or x.dtype.kind != "i"]  # not mere row numbers
    indexes = [x for x in indexes if x.name is None or str(x.name) not in header[0]]
    names = [str(index.name or "") for index in indexes]
    if len(header) > 1 and len(names) == 1:  # laid out as pandas writes it to CSV
        header = [
            [str(name or ""), *row] for name, row in zip(frame.columns.names, header, strict=True)
        ]
        header.append([names[0] or "time"] + [""] * len(columns))
    else:
        header = [[*names, *row] for row in header]
    return header, [_series(index.to_series()) for index in indexes] + columns


def _series(values: Any) -> pl.Series:
    # Text carries what polars has no type for: any Python object, or a zone such as +05:30.
    if values.dtype.kind == "O" or str(getattr(values.dtype, "tz", ""))[:4] in ("UTC+", "UTC-"):
        values = values.astype("string")
    return pl.from_pandas(values.reset_index(drop=True))  # type: ignore[return-value]


def composed(names: pl.Series) -> pl.Series:
    """One spelling for names that look alike: macOS stores an accent apart from its letter."""
    if (names.str.len_bytes() == names.str.len_chars()).all():
        return names
    return names.str.normalize("NFC").str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)


def write_parquet(path: Path, frame: pl.DataFrame, metadata: dict[str, str] | None = None) -> None:
    frame.write_parquet(content := io.BytesIO(), metadata=metadata)
    write_atomically(path, content.getvalue())
