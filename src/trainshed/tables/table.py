"""Any table as a typed frame."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from trainshed.errors import UserError
from trainshed.files.find import redact
from trainshed.files.parts import Part
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import Conventions, ParseOptions
from trainshed.tables.formats import open_sheets
from trainshed.tables.frames import to_polars
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.scan import SheetScan, scan_sheets
from trainshed.tables.selection import advise_on_unlike, filter_frame
from trainshed.tables.sheet import LINE, NoTable, Sheet
from trainshed.tables.times import parse_times, time_kind, to_utc

logger = logging.getLogger(__name__)

Warn = Callable[[str], None]


def read_table(
    data: object, *, file_column: str | None = None, warn: Warn = logger.warning, **options: Any
) -> pl.DataFrame:
    """Read a file, folder, glob or URL whose tables share their columns. A frame keeps its types.

    A column of text becomes whole numbers, floats, booleans or times if all its values are such;
    times with an offset are in UTC. `file_column` names a further column for each row's file.
    The options are those of `ParseOptions`.
    """
    given = ParseOptions(**options)
    if not isinstance(data, str | os.PathLike):
        return filter_frame(to_polars(data), given.where)
    scans, skipped = scan_sheets(data, given, _open_tables, lambda s: _TableScan(s, given, warn))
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
        (frame,) = scan.chunks
        if file_column:
            frame = frame.with_columns(pl.lit(scan.sheet.name).alias(file_column))
        frames.append(_untyped_if_empty(frame) if len(scans) > 1 else frame)
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        label = redact(os.fspath(data))
        raise UserError(f"The files of {label} differ in a column's type: {error}") from None


def _open_tables(part: Part) -> list[Sheet]:
    sheets = open_sheets(part)
    if not (filled := [sheet for sheet in sheets if len(sheet.sample)]):
        raise NoTable(f"{sheets[0].label} has a header but no rows.")
    return filled


class _TableScan(SheetScan):
    def __init__(self, sheet: Sheet, options: ParseOptions, warn: Warn) -> None:
        super().__init__(sheet, sheet.sample.columns, options)
        self._warn = warn

    def read(self, chunks: Iterable[pl.DataFrame]) -> None:
        """A column's type depends on all of its values, so the sheet is converted in one piece."""
        frame = pl.concat([chunk.drop(LINE) for chunk in chunks] or [self.sheet.sample.clear()])
        if self.sheet.layout["format"] not in ("Parquet", "Arrow"):
            frame = frame.with_columns(pl.all().str.strip_chars().replace("", None))
            frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
        super().read([frame])
        for warning in self.sheet.warnings:
            self._warn(warning)

    def convert(self, chunk: pl.DataFrame) -> pl.DataFrame:
        frame = chunk.with_columns(c.str.to_lowercase() == "true" for c in chunk if _is_logical(c))
        texts = [cells for cells in frame if cells.dtype == pl.String]
        numeric = {cells.name: cells for cells in texts if _looks_numeric(cells)}
        learn_decimal(numeric.values(), self.conventions)
        return frame.with_columns(
            (_as_numbers if cells.name in numeric else _as_times)(
                cells, self.conventions, self._warn
            )
            for cells in texts
        )


def _untyped_if_empty(frame: pl.DataFrame) -> pl.DataFrame:
    """A column that one file leaves empty takes its type from the others."""
    texts = (cells for cells in frame if cells.dtype == pl.String)
    empty = (c.name for c in texts if is_missing(c.head(1)).all() and is_missing(c).all())
    return frame.with_columns(pl.lit(None).alias(name) for name in empty)


def _is_logical(cells: pl.Series) -> bool:
    if cells.dtype != pl.String or cells.null_count() == len(cells):
        return False
    return all(some.str.contains("(?i)^(true|false)$").all() for some in (cells.head(9), cells))


def _present(cells: pl.Series) -> pl.Series:
    return cells.filter(~is_missing(cells))


def _looks_numeric(cells: pl.Series) -> bool:
    some = _present(cells.drop_nulls().head(200))
    if some.is_empty() or some.str.contains(r"^0\d+$").any():  # 00501 is a code
        return False
    marks = (Conventions.of(decimal=mark) for mark in ("point", "comma"))
    # A few slips make it text in the end, but with a warning that names one.
    return any(parse_numbers(some, mark).count() >= 0.9 * len(some) for mark in marks)


def _as_numbers(cells: pl.Series, conventions: Conventions, warn: Warn) -> pl.Series:
    missing = is_missing(cells)
    whole = cells.cast(pl.Int64, strict=False)  # ids have more digits than a float holds
    if whole.null_count() == missing.sum():
        return whole
    if _present(cells).str.contains(r"^-?\d+$").all():
        return cells
    return _if_complete(parse_numbers(cells, conventions), cells, "a number", warn)


def _as_times(cells: pl.Series, conventions: Conventions, warn: Warn) -> pl.Series:
    if time_kind(cells) not in ("date", "stamp"):
        return cells
    times = parse_times(cells, conventions)
    stated = times.filter(pl.col("wall").is_not_null())["offset"].is_not_null()
    if stated.any() and not stated.all():
        warn(f"Column {cells.name!r} stays text: only some of its times state an offset.")
        return cells
    return _if_complete(to_utc(times) if stated.any() else times["wall"], cells, "a time", warn)


def _if_complete(parsed: pl.Series, cells: pl.Series, kind: str, warn: Warn) -> pl.Series:
    unreadable = cells.filter(parsed.is_null() & ~is_missing(cells))
    if unreadable.is_empty():
        return parsed.alias(cells.name)
    warn(f"Column {cells.name!r} stays text: {quoted(unreadable[0])} is not {kind}.")
    return cells
