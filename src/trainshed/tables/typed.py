"""A sheet's text as whole numbers, floats, booleans and times, a chunk at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from trainshed.tables.cards import quoted
from trainshed.tables.conventions import Conventions, ParseOptions
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.scan import SheetScan
from trainshed.tables.sections import first_table
from trainshed.tables.sheet import LINE, Sheet
from trainshed.tables.times import is_text, parse_times, time_kind, to_utc

Warn = Callable[[str], None]
Converter = Callable[[pl.Series, Conventions], pl.Series]
_TYPED_FORMATS = ("Parquet", "Arrow", "frame")
_INFINITE = r"(?i)^[-+]?(inf|infinity|∞)$"  # a gap, as it is in a typed column
_MIXED_OFFSETS = "only some of its times state an offset"


class Shape(NamedTuple):
    """What a reader that knows the table's use may add."""

    reshape: Callable[[Sheet], Sheet] = lambda sheet: sheet
    keep_text: Callable[[pl.DataFrame], Collection[str]] = lambda _: ()  # columns, given a sample
    text: pl.DataType = pl.String()  # the type of text; a Categorical takes far less memory


class _StaysText(Exception):
    """Its argument, if any, is the cause to warn of."""


class TableScan(SheetScan):
    """A column's first values choose its type. If a later one does not fit, it is read again."""

    def __init__(self, sheet: Sheet, options: ParseOptions, shape: Shape) -> None:
        super().__init__(sheet, sheet.sample.columns, options)
        self._converters: dict[str, Converter | None] = dict.fromkeys(shape.keep_text(sheet.sample))
        self._text = shape.text
        self._causes: dict[str, str] = {}

    def read(self, chunks: Iterable[pl.DataFrame]) -> None:
        super().read(self._rows(chunks))

    def _rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        if self.sheet.layout["format"] in _TYPED_FORMATS:
            return (chunk.drop(LINE) for chunk in chunks)
        text = pl.col(pl.String).str.strip_chars().replace("", None)
        filled = pl.any_horizontal(pl.exclude(LINE).is_not_null())
        rows = (chunk.with_columns(text).filter(filled) for chunk in chunks)
        return (chunk.drop(LINE) for chunk in first_table(rows, self.sheet))

    def convert(self, chunk: pl.DataFrame) -> pl.DataFrame:
        texts = [cells for cells in chunk if cells.dtype == pl.String]
        for cells in texts:
            if cells.name not in self._converters and len(first := _first_values(cells)):
                self._converters[cells.name] = _converter(first)
        numeric = (cells for cells in texts if self._converters.get(cells.name) is _as_numbers)
        learn_decimal(numeric, self.conventions)
        return chunk.with_columns(map(self._converted, texts))

    def _converted(self, cells: pl.Series) -> pl.Series:
        try:
            if converter := self._converters.get(cells.name):
                return converter(cells, self.conventions).alias(cells.name)
        except _StaysText as cause:
            self._converters[cells.name], self._causes[cells.name] = None, str(cause)
        return cells.cast(self._text)

    def finish(self, warn: Warn) -> pl.DataFrame:
        """All the rows, with one type for each column."""
        columns = {name: [chunk[name] for chunk in self.chunks] for name in self.columns}
        self.chunks.clear()
        for name, parts in columns.items():
            if len({part.dtype for part in parts if part.dtype.is_temporal()}) > 1:
                self._causes[name] = _MIXED_OFFSETS
        if again := [name for name in self._causes if not all(map(is_text, columns[name]))]:
            rows = self._rows(self.sheet.chunks(self.columns))
            chunks = [chunk[again].cast(self._text) for chunk in rows]
            columns |= {name: [chunk[name] for chunk in chunks] for name in again}
        for warning in dict.fromkeys(self.sheet.warnings):
            warn(warning)
        for name, cause in self._causes.items():
            if cause:
                warn(f"Column {name!r} stays text: {cause}.")
        return pl.DataFrame([_joined(columns.pop(name)) for name in self.columns])


def _joined(parts: list[pl.Series]) -> pl.Series:
    """Parts that are still text beside typed ones hold only missing values."""
    types = {part.dtype for part in parts if not is_text(part)}
    if types:
        common = pl.Float64 if len(types) > 1 else types.pop()
        empty = pl.Series(parts[0].name, dtype=common)
        parts = [empty.clear(len(part)) if is_text(part) else part.cast(common) for part in parts]
    return pl.concat(parts, rechunk=True)


def _present(cells: pl.Series) -> pl.Series:
    return cells.filter(~(is_missing(cells) | cells.str.contains(_INFINITE)))


def _first_values(cells: pl.Series) -> pl.Series:
    """A series that has ended, or not yet begun, may fill thousands of rows with N/A."""
    first = _present(cells.drop_nulls().head(200))
    return first if len(first) else _present(cells).head(200)


def _converter(first: pl.Series) -> Converter | None:
    if _are_logical(first):
        return _as_booleans
    if _looks_numeric(first):
        return _as_numbers
    return _as_times if time_kind(first) in ("date", "stamp") else None


def _are_logical(cells: pl.Series) -> bool:
    return cells.str.contains("(?i)^(true|false)$").all()


def _looks_numeric(first: pl.Series) -> bool:
    if first.str.contains(r"^0\d+$").any():  # 00501 is a code
        return False
    marks = (Conventions.of(decimal=mark) for mark in ("point", "comma"))
    # A few slips make it text in the end, but with a warning that names one.
    return any(parse_numbers(first, mark).count() >= 0.9 * len(first) for mark in marks)


def _as_booleans(cells: pl.Series, _: Conventions) -> pl.Series:
    if not _are_logical(cells):
        raise _StaysText
    return cells.str.to_lowercase() == "true"


def _as_numbers(cells: pl.Series, conventions: Conventions) -> pl.Series:
    whole = cells.cast(pl.Int64, strict=False)  # ids have more digits than a float holds
    if whole.null_count() == cells.null_count():
        return whole
    rest = cells.filter(whole.is_null())
    if not len(first := _first_values(rest)):
        return whole
    if _are_digits(first) and _are_digits(rest):
        raise _StaysText
    return _complete(parse_numbers(cells, conventions), cells, "a number")


def _are_digits(cells: pl.Series) -> bool:
    return _present(cells).str.contains(r"^-?\d+$").all()


def _as_times(cells: pl.Series, conventions: Conventions) -> pl.Series:
    if not len(_first_values(cells)):
        return cells
    times = parse_times(cells, conventions)
    stated = times["offset"].count()
    if stated and stated < times["wall"].count():
        raise _StaysText(_MIXED_OFFSETS)
    return _complete(to_utc(times) if stated else times["wall"], cells, "a time")


def _complete(parsed: pl.Series, cells: pl.Series, kind: str) -> pl.Series:
    if len(unreadable := _present(cells.filter(parsed.is_null()))):
        raise _StaysText(f"{quoted(unreadable[0])} is not {kind}")
    return parsed
