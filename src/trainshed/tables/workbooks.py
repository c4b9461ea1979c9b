"""Excel and OpenDocument workbooks: a sheet for each visible tab that is not empty."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.files.find import SUFFIX
from trainshed.files.parts import Part
from trainshed.tables.arrays import Ints
from trainshed.tables.sheet import NoTable, Sheet, decoding, sheet_of_grid

WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):\1(\d+)"')

_Span = tuple[int, int, int]  # a column, its first row and its last, all counted from 1


def open_workbook(part: Part) -> list[Sheet]:
    import fastexcel

    with decoding(part.label), part.seekable() as stream:
        content = stream.read()
        merged = {}
        if content.startswith(b"PK"):
            _check_workbook(archive := zipfile.ZipFile(io.BytesIO(content)), part)
            merged = _merged_downwards(archive)
        book = fastexcel.read_excel(content)
        tabs = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        ]
        grids = {t.name: _grid(t, merged.get(t.name, [])) for t in tabs if t.visible == "visible"}
    stem, sheets = SUFFIX.sub("", part.name), []
    for tab, grid in grids.items():
        if sheet := sheet_of_grid(grid, f"{stem}/{tab}", f"{part.label}, sheet {tab}", "Excel"):
            sheets.append(replace(sheet, tab=tab))
    if not sheets:
        raise NoTable(f"{part.label} is empty.")
    tables = [sheet for sheet in sheets if sheet.sample.width > 2 and len(sheet.sample) > 1]
    if len(tables or sheets) == 1:  # the only table is known by the file's name
        only = (tables or sheets)[0]
        return [replace(s, name=part.name) if s is only else s for s in sheets]
    return sheets


def _merged_downwards(archive: zipfile.ZipFile) -> dict[str, list[_Span]]:
    """For each sheet of an .xlsx file. The decoder gives such a cell only to its first row."""
    names = archive.namelist()
    if not {_BOOK, _LINKS} <= set(names):
        return {}
    links = {link.get("Id"): link.get("Target", "") for link in fromstring(archive.read(_LINKS))}
    merged = {}
    for sheet in fromstring(archive.read(_BOOK)).iterfind(".//{*}sheet"):
        link = next((links.get(v, "") for k, v in sheet.items() if k.endswith("}id")), "")
        if (name := "xl/" + link.removeprefix("/xl/")) in names:
            spans = _MERGED.findall(archive.read(name))
            merged[sheet.get("name", "")] = [(_number(c), int(a), int(b)) for c, a, b in spans]
    return merged


def _grid(tab: Any, merged: list[_Span]) -> pl.DataFrame:
    """A symbol that is merged over its rows, as pandas writes an index, stands in each of them."""
    grid: pl.DataFrame = tab.to_polars()
    names = {column.absolute_index + 1: column.name for column in tab.selected_columns}
    sources = defaultdict[str, Ints](lambda: np.arange(len(grid)))
    for column, first, last in merged:
        if column in names:
            sources[names[column]][first:last] = first - 1
    return grid.with_columns(grid[name].gather(rows) for name, rows in sources.items())


def _number(letters: bytes) -> int:
    return sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1]))


def _check_workbook(archive: zipfile.ZipFile, part: Part) -> None:
    """The decoder holds a whole sheet in memory, empty cells included."""
    names = archive.namelist()
    if not any(name.startswith("xl/") or name == "content.xml" for name in names):
        raise NoTable(f"{part.label} is an archive or a document, not a table. Unpack it first.")
    total = sum(member.file_size for member in archive.infolist())
    limits.check_size(total, part.label, limits.WORKBOOK_BYTES)
    limits.check_expansion(total, part.packed_size, part.label)
    for name in (name for name in names if name.startswith("xl/worksheets/")):
        with archive.open(name) as stream:
            corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', stream.read(4096))
        if corner and _number(corner[1]) * int(corner[2]) > limits.WORKBOOK_CELLS:
            raise UserError(
                f"{part.label} has a sheet that spans more than {limits.WORKBOOK_CELLS:,} cells, "
                "which is the limit. Save the table as CSV."
            )
