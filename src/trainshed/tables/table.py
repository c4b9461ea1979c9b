"""Any table as a typed frame."""

import logging
import os
from functools import partial
from typing import Any

import polars as pl

from trainshed.errors import UserError
from trainshed.files.find import redact
from trainshed.files.parts import Part
from trainshed.tables.conventions import ParseOptions
from trainshed.tables.formats import open_sheets
from trainshed.tables.frames import to_polars
from trainshed.tables.numbers import is_missing
from trainshed.tables.scan import scan_sheets
from trainshed.tables.selection import advise_on_unlike, filter_frame
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.time_format import frame_with_time_format
from trainshed.tables.times import is_text
from trainshed.tables.typed import Shape, TableScan, Warn

logger = logging.getLogger(__name__)


class NoRows(NoTable):
    """A table with only its header."""


def read_table(
    data: object,
    *,
    file_column: str | None = None,
    warn: Warn = logger.warning,
    shape: Shape | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Read a file, folder, glob or URL whose tables share their columns. A frame keeps its types.

    A column of text becomes whole numbers, floats, booleans or times if all its values are such;
    times with an offset are in UTC. `file_column` names a further column for each row's file.
    With a `shape`, a frame is read as a file is. The options are those of `ParseOptions`.
    """
    given = ParseOptions(**options)
    if not (shape or isinstance(data, str | os.PathLike)):
        frame = filter_frame(to_polars(data), given.where)
        return frame_with_time_format(frame, given.time_format)
    shape = shape or Shape()
    start = partial(TableScan, options=given, shape=shape)
    scans, skipped = scan_sheets(data, given, _open_tables, start, shape.reshape)
    if not scans:
        raise skipped[0]
    for reason in skipped:
        warn(f"Skipped: {reason}")
    frames = []
    for scan in scans:
        if different := set(scan.columns) ^ set(scans[0].columns):
            advice = advise_on_unlike([each.sheet for each in scans])
            raise UserError(
                f"{scans[0].sheet.label} and {scan.sheet.label} differ in their columns "
                f"({', '.join(sorted(different)[:5])}). {advice}"
            )
        names = {file_column: pl.lit(scan.sheet.name, shape.text)} if file_column else {}
        frames.append(scan.finish(warn).with_columns(**names))
    try:
        frames = _with_common_types(frames, shape.text) if len(frames) > 1 else frames
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        label = redact(str(data))
        raise UserError(f"The files of {label} differ in a column's type: {error}") from None


def _open_tables(part: Part) -> list[Sheet]:
    sheets = open_sheets(part)
    if not (filled := [sheet for sheet in sheets if len(sheet.sample)]):
        raise NoRows(f"{sheets[0].label} has a header but no rows.")
    return filled


def _with_common_types(frames: list[pl.DataFrame], text: pl.DataType) -> list[pl.DataFrame]:
    """A column that one file leaves empty takes its type from the others. Else text wins."""
    frames = [
        frame.with_columns(pl.lit(None).alias(cells.name) for cells in frame if _is_empty(cells))
        for frame in frames
    ]
    texts = {cells.name for frame in frames for cells in frame if cells.dtype == text}
    return [
        frame.with_columns(
            frame[n].cast(pl.String).cast(text) for n in texts if frame[n].dtype != text
        )
        for frame in frames
    ]


def _is_empty(cells: pl.Series) -> bool:
    parts = (cells.head(1), cells)
    return is_text(cells) and all(is_missing(part.cast(pl.String)).all() for part in parts)
