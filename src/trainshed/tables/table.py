"""Any table as a typed frame."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from trainshed.errors import UserError
from trainshed.files.find import find_files, redact
from trainshed.files.parts import open_parts
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import Conventions
from trainshed.tables.formats import open_sheets
from trainshed.tables.frames import to_polars
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.progress import Progress
from trainshed.tables.scan import Scan
from trainshed.tables.sheet import LINE, NoTable, Sheet
from trainshed.tables.times import parse_times, time_kind, to_utc

log = logging.getLogger(__name__)

Warn = Callable[[str], None]


def read_table(
    data: object,
    *,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    file_column: str | None = None,
    warn: Warn = log.warning,
) -> pl.DataFrame:
    """Read a file, folder, glob or URL whose tables share their columns, or take a frame as it is.

    A column of text becomes whole numbers, floats, booleans or times if all its values are such;
    times with an offset are in UTC. `file_column` names a further column for each row's file.
    """
    if not isinstance(data, str | os.PathLike):
        return to_polars(data)
    path = os.fspath(data)
    scans = _scan(path, Conventions.of(dayfirst, decimal), encoding, warn)
    shared = Conventions.shared(scan.conventions for scan in scans)
    for scan in scans:
        scan.settle(shared)
    first = scans[0].sheet
    for sheet in (scan.sheet for scan in scans):
        if different := set(sheet.sample.columns) ^ set(first.sample.columns):
            raise UserError(
                f"{first.label} and {sheet.label} differ in their columns "
                f"({', '.join(sorted(different)[:5])}). Name the files to read with a glob."
            )
    frames = [_finished(scan, file_column) for scan in scans]
    frames = [_untyped_if_empty(frame) for frame in frames] if len(frames) > 1 else frames
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise UserError(f"The files of {redact(path)} differ in a column's type: {error}") from None


def _scan(path: str, given: Conventions, encoding: str | None, warn: Warn) -> list[Scan]:
    files, scans, skipped = find_files(path), [], []
    progress = Progress(len(files))
    for file in files:
        for part in open_parts(file, encoding):
            try:
                sheets = _tables(open_sheets(part))
                scans += [_read(sheet, given, progress, warn) for sheet in sheets]
            except NoTable as error:
                skipped.append(error)
        progress.file += 1
    if not scans:
        raise skipped[0] if skipped else UserError(f"{redact(path)} holds no table.")
    for reason in skipped:
        warn(f"Skipped: {reason}")
    return scans


def _tables(sheets: list[Sheet]) -> list[Sheet]:
    if not (filled := [sheet for sheet in sheets if len(sheet.sample)]):
        raise NoTable(f"{sheets[0].label} has a header but no rows.")
    return filled


def _read(sheet: Sheet, given: Conventions, progress: Progress, warn: Warn) -> Scan:
    # A column's type depends on all of its values, so the sheet is converted in one piece.
    whole = partial(_whole, sheet, progress)
    scan = Scan(replace(sheet, chunks=whole), partial(_typed, warn), Conventions(given.given))
    scan.read(sheet.sample.columns, Progress(1))
    for warning in sheet.warnings:
        warn(warning)
    return scan


def _whole(sheet: Sheet, progress: Progress, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    chunks = []
    for chunk in sheet.chunks(columns):
        progress.add(len(chunk))
        chunks.append(chunk.drop(LINE))
    frame = pl.concat(chunks) if chunks else sheet.sample.clear()
    if sheet.layout["format"] != "Parquet":
        frame = frame.with_columns(pl.all().str.strip_chars().replace("", None))
        frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    yield frame


def _finished(scan: Scan, file_column: str | None) -> pl.DataFrame:
    (frame,) = scan.chunks
    return frame.with_columns(pl.lit(scan.sheet.name).alias(file_column)) if file_column else frame


def _untyped_if_empty(frame: pl.DataFrame) -> pl.DataFrame:
    """A column that one file leaves empty takes its type from the others."""
    texts = (cells for cells in frame if cells.dtype == pl.String)
    empty = (c.name for c in texts if is_missing(c.head(1)).all() and is_missing(c).all())
    return frame.with_columns(pl.lit(None).alias(name) for name in empty)


def _typed(warn: Warn, frame: pl.DataFrame, conventions: Conventions) -> pl.DataFrame:
    frame = frame.with_columns(c.str.to_lowercase() == "true" for c in frame if _is_logical(c))
    texts = [cells for cells in frame if cells.dtype == pl.String]
    numeric = [cells for cells in texts if _looks_numeric(cells)]
    learn_decimal(numeric, conventions)
    names = {cells.name for cells in numeric}
    return frame.with_columns(
        (_as_numbers if cells.name in names else _as_times)(cells, conventions, warn)
        for cells in texts
    )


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
