"""A polars or pandas frame in memory, as a sheet."""

from typing import Any

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.header import column_names
from trainshed.tables.limits import check_columns
from trainshed.tables.sheet import Sheet, sheet_of

_LABEL = "The frame"


def sheet_of_frame(frame: Any) -> Sheet:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif hasattr(frame, "to_frame") and hasattr(frame, "index"):  # a pandas Series
        frame = frame.to_frame()
    if isinstance(frame, pl.DataFrame):
        header, columns = [frame.columns], frame.get_columns()
    elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        header, columns = _from_pandas(frame)
    else:
        raise UserError(f"Expected a polars or pandas DataFrame, not {type(frame).__name__}.")
    if not columns:
        raise UserError(f"{_LABEL} has no columns.")
    check_columns(len(columns), _LABEL)
    typed = pl.DataFrame(dict(zip(column_names(header), columns, strict=True)))
    return sheet_of(typed, "series", _LABEL, header, {"format": "frame"}, first_line=0)


def _from_pandas(frame: Any) -> tuple[list[list[str]], list[pl.Series]]:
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
