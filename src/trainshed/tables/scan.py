"""The one way from a path or a frame to converted rows, which bars and tables both take.

Sheets are converted a chunk at a time. A chunk whose values have two readings is put off until
the rest of its file, or the files beside it, have shown which is meant.
"""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

from trainshed.errors import UserError, some
from trainshed.files.find import find_tables, redact
from trainshed.files.parts import Part, open_parts
from trainshed.tables.conventions import Conventions, ParseOptions, Undecided
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.numbers import learn_decimal
from trainshed.tables.selection import RowFilter, choose_sheets, holds_notes
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.time_format import with_time_format
from trainshed.tables.times import time_kind

logger = logging.getLogger(__name__)

EVERY_SECONDS = 5.0  # between two lines of progress
_OTHER_FORMAT = (
    "beside tables of other formats, Arrow and JSON are read only if a glob names them, which "
    "does not reach into a zip."
)


class SheetScan(ABC):
    """The converted chunks of one sheet. They are complete after `resolve_undecided`."""

    def __init__(self, sheet: Sheet, columns: list[str], options: ParseOptions) -> None:
        self.sheet, self.columns = sheet, columns
        self.conventions = Conventions.of(options.dayfirst, options.decimal)
        self.chunks: list[pl.DataFrame] = []
        self._undecided: list[int] = []

    @abstractmethod
    def convert(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """May raise `Undecided`, and is then called again."""

    def read(self, chunks: Iterable[pl.DataFrame]) -> None:
        if self.sheet.layout["format"] in ("Excel", "JSON"):
            self._assume_point()
        for chunk in chunks:
            with self._naming_the_file():
                try:
                    chunk = self.convert(chunk)
                except Undecided:
                    self._undecided.append(len(self.chunks))
            self.chunks.append(chunk)

    def resolve_undecided(self, shared: dict[str, str]) -> None:
        """Decide by the rest of the file, then by the files beside it, or else refuse."""
        if not self._undecided:
            return
        with self._naming_the_file():
            if not self.conventions.get("decimal"):
                others = (c for c in self.sheet.sample if time_kind(c) in (None, "serial"))
                learn_decimal(others, self.conventions)
            self.conventions.learnt = shared | self.conventions.learnt
            if self.sheet.layout.get("separator") != "semicolon":
                self._assume_point()
            for index in self._undecided:
                self.chunks[index] = self.convert(self.chunks[index])

    def _assume_point(self) -> None:
        """110.125 is a price with three decimals, unless commas or semicolons raise a doubt."""
        frames = [self.sheet.sample, *(self.chunks[index] for index in self._undecided)]
        texts = (cells for frame in frames for cells in frame if cells.dtype == pl.String)
        if not any(cells.str.contains(r"^\W*\d[\d.\s']*,\d").any() for cells in texts):
            self.conventions.learnt.setdefault("decimal", "point")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.sheet.label}: {error}") from None


AnyScan = TypeVar("AnyScan", bound=SheetScan)


def scan_sheets(
    data: object,
    options: ParseOptions,
    open_part: Callable[[Part], list[Sheet]],
    start: Callable[[Sheet], AnyScan],
    reshape: Callable[[Sheet], Sheet] = lambda sheet: sheet,
) -> tuple[list[AnyScan], list[NoTable]]:
    """The scans of a path or a frame, and why parts or sheets were skipped. Never both empty."""
    scans, skipped, progress = list[AnyScan](), list[NoTable](), _Progress()
    rows, started = RowFilter(options.where), list[Sheet]()

    @contextmanager
    def skipping() -> Iterator[None]:
        try:
            yield
        except NoTable as reason:
            skipped.append(reason)

    def read(sheets: list[Sheet]) -> None:
        has_data = len(sheets) > 1 and not options.sheet and not all(map(holds_notes, sheets))
        for sheet in sorted(sheets, key=holds_notes):  # a refusal is about the first
            with skipping():
                if has_data and holds_notes(sheet):
                    raise NoTable(f"{sheet.label} holds no column of numbers or times.")
                scan = start(with_time_format(reshape(rows.apply(sheet)), options.time_format))
                started.append(sheet)
                scan.read(map(progress.count, scan.sheet.chunks(scan.columns)))
                if scan.chunks:
                    scans.append(scan)
                elif not any(sheet.filtered):
                    raise NoTable(f"{sheet.label} has no complete row.")

    if isinstance(data, str | os.PathLike):
        files, others = find_tables(path := os.fspath(data))
        unread = [file.label for file in others]
        for number, file in enumerate(files, 1):
            progress.where = f", file {number:,} of {len(files):,}" if len(files) > 1 else ""
            for part in open_parts(file, options.encoding, unread.append):
                with skipping():
                    read(choose_sheets(open_part(part), options.sheet, part.label))
        if unread:
            skipped.append(NoTable(f"{some(unread)}: {_OTHER_FORMAT}"))
        if not started and not skipped:
            raise UserError(f"{redact(path)} holds no table.")
    else:
        read([sheet_of_frame(data)])
    rows.check(started)
    shared = Conventions.shared(scan.conventions for scan in scans)
    for scan in scans:
        scan.resolve_undecided(shared)
    return scans, skipped


class _Progress:
    """A line now and then, so that a long read does not look like a hang."""

    def __init__(self) -> None:
        self.where, self._rows, self._last = "", 0, time.monotonic()

    def count(self, chunk: pl.DataFrame) -> pl.DataFrame:
        self._rows += len(chunk)
        if time.monotonic() - self._last >= EVERY_SECONDS:
            self._last = time.monotonic()
            logger.info("Reading: %s rows so far%s", f"{self._rows:,}", self.where)
        return chunk
