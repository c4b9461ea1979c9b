"""`data.time_format`: a sheet's times are rewritten in ISO form, before any reader sees them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import STEPS
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.header import name_key
from trainshed.tables.numbers import is_missing
from trainshed.tables.patterns import advise_format, as_iso
from trainshed.tables.sheet import LINE, Sheet
from trainshed.tables.time_columns import TIME_WORDS
from trainshed.tables.times import is_text, time_kind


def with_time_format(sheet: Sheet, pattern: str | None) -> Sheet:
    if pattern in (None, STEPS):
        return sheet
    names = _matching(sheet.sample, pattern)
    if not names:
        _refuse_unless_plain(sheet, pattern)

    def rewritten(frame: pl.DataFrame) -> pl.DataFrame:
        """A cell that does not fit stays, for the reader to name."""
        texts = (frame[name].cast(pl.String) for name in names if name in frame)
        return frame.with_columns(as_iso(cells, pattern).fill_null(cells) for cells in texts)

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return map(rewritten, sheet.chunks(columns))

    return replace(sheet, sample=rewritten(sheet.sample), chunks=chunks)


def _matching(sample: pl.DataFrame, pattern: str) -> list[str]:
    """Many a number fits `%Y%m`, so of the columns of numbers only the likeliest counts."""
    present = (_present(c) for c in sample if is_text(c) or c.dtype.is_numeric())
    fitting = [c for c in present if 2 * as_iso(c, pattern).count() > len(c)]
    texts = [c.name for c in fitting if not c.str.contains(r"^[\d.]+$").all()]
    names = [cells.name for cells in fitting]
    return texts or [name for name in names if name_key(name) in TIME_WORDS][:1] or names[:1]


def _present(cells: pl.Series) -> pl.Series:
    return cells.filter(~is_missing(cells)).head(50).cast(pl.String)


def _refuse_unless_plain(sheet: Sheet, pattern: str) -> None:
    """Times that are typed, or that start with their year, need no format."""
    timely = [c for c in sheet.sample if time_kind(c) in ("date", "stamp")]
    if any(c.dtype.is_temporal() or re.match(r"\d{4}-\d\d-\d\d", _present(c)[0]) for c in timely):
        return
    named = [c for c in sheet.sample if name_key(c.name) in TIME_WORDS]
    cells = [*timely, *named, sheet.sample.to_series()][0]
    raise UserError(
        f"data.time_format: {pattern} fits no column of {sheet.label}; {cells.name} starts with "
        f"{quoted(cells.drop_nulls().first())}. {advise_format(cells)}"
    )


def frame_with_time_format(frame: pl.DataFrame, pattern: str | None) -> pl.DataFrame:
    if pattern in (None, STEPS) or frame.is_empty():
        return frame
    sheet = with_time_format(sheet_of_frame(frame), pattern)
    return pl.concat(sheet.chunks(sheet.sample.columns)).drop(LINE)
