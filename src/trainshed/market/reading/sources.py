"""Gather the rows of every file, or of a frame in memory, into one frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from trainshed.errors import UserError
from trainshed.files.find import SUFFIX, find_files, redact
from trainshed.files.parts import Part, open_parts
from trainshed.market.reading import databento
from trainshed.market.reading.bars import Layout, Ledger, counted, with_sorted_symbols
from trainshed.market.reading.blocks import blocks
from trainshed.market.reading.naming import series_names
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.overlaps import refuse_mixed_intervals
from trainshed.market.reading.roles import find_roles
from trainshed.market.reading.rows import Converter
from trainshed.tables.conventions import Conventions
from trainshed.tables.formats import open_sheets
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.progress import Progress
from trainshed.tables.scan import Scan
from trainshed.tables.sheet import NoTable, Sheet

_OPTIONAL = {"contract": pl.Categorical(), "volume": pl.Float64()}


@dataclass
class Gathering:
    options: ReadOptions
    extra: Sequence[str]
    ledger: Ledger
    scans: list[tuple[Scan, Converter]] = field(default_factory=list)
    skipped: list[NoTable] = field(default_factory=list)

    @property
    def from_databento(self) -> bool:
        return all(databento.is_databento(scan.sheet) for scan, _ in self.scans)

    def files(self, path: str) -> pl.DataFrame:
        files = find_files(path)
        progress = Progress(len(files))
        for file in files:
            parts = open_parts(file, self.options.encoding)
            for sheet in (sheet for part in parts for sheet in self._sheets(part)):
                self._read(sheet, progress)
            progress.file += 1
        if not self.scans and not self.skipped:
            raise UserError(f"{redact(path)} holds no table.")
        return self._joined(_folder_name(path))

    def frame(self, frame: Any) -> pl.DataFrame:
        self._read(sheet_of_frame(frame), Progress(1))
        return self._joined("series")

    def _sheets(self, part: Part) -> Iterator[Sheet]:
        try:
            sheets = [databento.open_dbn(part)] if databento.is_dbn(part) else open_sheets(part)
        except NoTable as error:
            self.skipped.append(error)
            return
        for sheet in sheets:
            sheet.layout.update({"compression": part.compression} if part.compression else {})
            yield from blocks(sheet)

    def _read(self, sheet: Sheet, progress: Progress) -> None:
        try:
            databento.refuse_other_schemas(sheet)
            roles = find_roles(sheet, self.options.columns)
        except NoTable as error:
            self.skipped.append(error)
            return
        converter = Converter(sheet, roles, self.extra, zoned=self.options.timezone is not None)
        scan = Scan(sheet, converter, Conventions.of(self.options.dayfirst, self.options.decimal))
        scan.read(converter.columns, progress)
        if scan.chunks:
            self.scans.append((scan, converter))
        else:
            self.skipped.append(NoTable(f"{sheet.label} has no complete row."))

    def _joined(self, folder: str) -> pl.DataFrame:
        self._report_skipped()
        scans = [scan for scan, _ in self.scans]
        shared = Conventions.shared(scan.conventions for scan in scans)
        for scan in scans:
            scan.settle(shared)
        frames = [converter.finish(scan.chunks, self.ledger) for scan, converter in self.scans]
        self._record_layouts()
        self._name(frames, [scan.sheet.name for scan in scans], folder)
        refuse_mixed_intervals(frames, [scan.sheet.label for scan in scans])
        frame = pl.concat(frames, how="diagonal")
        absent = {name: kind for name, kind in _OPTIONAL.items() if name not in frame}
        frame = frame.with_columns(pl.lit(None, kind).alias(name) for name, kind in absent.items())
        return with_sorted_symbols(frame)

    def _report_skipped(self) -> None:
        if not self.scans:
            others = len(self.skipped) - 1
            more = f" No bars in {counted(others, 'other file')} either." if others else ""
            raise UserError(f"{self.skipped[0]}{more}")
        for error in self.skipped[:5]:
            self.ledger.warn(f"Skipped: {error}")
        if len(self.skipped) > 5:
            self.ledger.warn(f"Skipped {counted(len(self.skipped) - 5, 'more file')} without bars.")

    def _name(self, frames: list[pl.DataFrame], paths: list[str], folder: str) -> None:
        nameless = [i for i, f in enumerate(frames) if "symbol" not in f or not f["symbol"].count()]
        if nameless:
            names = series_names(
                [paths[i] for i in nameless], [frames[i] for i in nameless], folder
            )
            for index, name in zip(nameless, names, strict=True):
                frames[index] = frames[index].with_columns(symbol=pl.lit(name, pl.Categorical))
        for index, frame in enumerate(frames):
            if frame["symbol"].has_nulls():
                frames[index] = self.ledger.drop(frame, frame["symbol"].is_null(), "no_symbol")
                self.ledger.warn(
                    f"Rows without a symbol were dropped from {paths[index]}. If its "
                    "symbol column is something else, add data.columns.symbol=none."
                )

    def _record_layouts(self) -> None:
        layouts: dict[str, Layout] = {}
        for scan, converter in self.scans:
            facts = scan.sheet.layout | scan.conventions.described()
            columns = converter.roles.keys | next(iter(converter.roles.values.values()))
            new = Layout(scan.sheet.label, facts, columns, files=0)
            layout = layouts.get(kind := repr((facts, columns)), new)
            layouts[kind] = replace(layout, files=layout.files + 1)
        self.ledger.layouts = list(layouts.values())


def _folder_name(path: str) -> str:
    parts = redact(path).split("/") if "://" in path else Path(path).absolute().resolve().parts
    plain = [part for part in parts if part and not set(part) & set("*?[")]
    return SUFFIX.sub("", plain[-1].rpartition("=")[2])
