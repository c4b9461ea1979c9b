"""Convert many sheets a chunk at a time, putting off chunks that cannot be decided yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import polars as pl

from trainshed.errors import UserError
from trainshed.tables.conventions import Conventions, Undecided
from trainshed.tables.numbers import learn_decimal
from trainshed.tables.progress import Progress
from trainshed.tables.sheet import Sheet
from trainshed.tables.times import time_kind

Convert = Callable[[pl.DataFrame, Conventions], pl.DataFrame]


@dataclass
class Scan:
    """The converted chunks of one sheet. They are complete after `settle`."""

    sheet: Sheet
    convert: Convert
    conventions: Conventions
    chunks: list[pl.DataFrame] = field(default_factory=list)
    waiting: dict[int, Undecided] = field(default_factory=dict)

    def read(self, columns: Sequence[str], progress: Progress) -> None:
        if self.sheet.layout["format"] == "Excel":
            self._assume_point()
        for chunk in self.sheet.chunks(columns):
            progress.add(len(chunk))
            with naming(self.sheet):
                try:
                    chunk = self.convert(chunk, self.conventions)
                except Undecided as doubt:
                    self.waiting[len(self.chunks)] = doubt.with_traceback(None)
            self.chunks.append(chunk)

    def settle(self, shared: dict[str, str]) -> None:
        """Decide by the rest of the file, then by the files beside it, or else refuse."""
        if not self.waiting:
            return
        if not self.conventions.get("decimal"):
            others = (c for c in self.sheet.sample if time_kind(c) in (None, "serial"))
            with naming(self.sheet):
                learn_decimal(others, self.conventions)
        self.conventions.learnt = shared | self.conventions.learnt
        if self.sheet.layout.get("separator") != "semicolon":
            self._assume_point()
        for index in self.waiting:
            with naming(self.sheet):
                self.chunks[index] = self.convert(self.chunks[index], self.conventions)
        self.waiting.clear()

    def _assume_point(self) -> None:
        """110.125 is a price with three decimals, unless commas or semicolons raise a doubt."""
        frames = [self.sheet.sample, *(self.chunks[index] for index in self.waiting)]
        texts = (cells for frame in frames for cells in frame if cells.dtype == pl.String)
        if not any(cells.str.contains(r"^\W*[\d.]+,\d").any() for cells in texts):
            self.conventions.learnt.setdefault("decimal", "point")


@contextmanager
def naming(sheet: Sheet) -> Iterator[None]:
    """Say which file a complaint about values belongs to."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{sheet.label}: {error}") from None
