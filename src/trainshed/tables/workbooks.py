"""Excel and OpenDocument workbooks: a sheet for each visible tab that is not empty."""

import io
import re
import zipfile
from dataclasses import replace

from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.files.find import SUFFIX
from trainshed.files.parts import Part
from trainshed.tables.sheet import NoTable, Sheet, decoding, sheet_of_grid

WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_workbook(part: Part) -> list[Sheet]:
    import fastexcel

    with decoding(part.label), part.seekable() as stream:
        content = stream.read()
        if content.startswith(b"PK"):
            _check_workbook(zipfile.ZipFile(io.BytesIO(content)), part)
        book = fastexcel.read_excel(content)
        tabs = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        ]
        grids = {tab.name: tab.to_polars() for tab in tabs if tab.visible == "visible"}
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
        width = sum((c - 64) * 26**i for i, c in enumerate(corner[1][::-1])) if corner else 0
        if corner and width * int(corner[2]) > limits.WORKBOOK_CELLS:
            raise UserError(
                f"{part.label} has a sheet that spans more than {limits.WORKBOOK_CELLS:,} cells, "
                "which is the limit. Save the table as CSV."
            )
