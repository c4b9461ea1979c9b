"""Open a part as sheets, whatever its format and its name."""

import ast
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl

from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.files.find import SUFFIX
from trainshed.files.parts import Part, damaged
from trainshed.tables.header import column_names, find_header
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, NoTable, Sheet, check_columns, sheet_of
from trainshed.tables.text import open_text

_PARQUET_ROWS = 1 << 19


def open_sheets(part: Part) -> list[Sheet]:
    if part.head.startswith(b"PAR1"):
        sheets = [_open_parquet(part)]
    elif part.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        sheets = _open_workbook(part)
    else:
        sheets = [open_text(part)]
    return [_with_partitions(sheet) for sheet in sheets]


@contextmanager
def _decoding(label: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # decoders raise many kinds
        raise damaged(label, error) from None


def _open_parquet(part: Part) -> Sheet:
    from pyarrow.parquet import ParquetFile

    with _decoding(part.label), part.seekable() as stream:
        file = ParquetFile(stream)
        facts, stored = file.metadata, file.schema_arrow.names
        check_columns(facts.num_columns, part.label)
        limits.check_size(8 * facts.num_rows * facts.num_columns, part.label)
        _refuse_periods(file.schema_arrow, part.label)
        header = _levels(stored)
        names = dict(zip(column_names(header), stored, strict=True))
        sample = _from_arrow(next(file.iter_batches(SAMPLE_ROWS), None), names)

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        wanted, line = {name: names[name] for name in columns}, 1
        with _decoding(part.label), part.seekable() as stream:
            for batch in ParquetFile(stream).iter_batches(_PARQUET_ROWS, columns=wanted.values()):
                yield _from_arrow(batch, wanted).with_row_index(LINE, line)
                line += len(batch)

    pairs = (facts.metadata or {}).items()
    metadata = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in pairs}
    return Sheet(part.name, part.label, sample, chunks, header, {"format": "Parquet"}, metadata)


def _refuse_periods(schema: Any, label: str) -> None:
    """They are stored as counts, and a count of days would pass for a spreadsheet's date."""
    for field in schema:
        if "pandas.period" in f"{field.type}{field.metadata}":
            raise UserError(
                f"{label} holds pandas periods in {field.name!r}. Save it after to_timestamp()."
            )


def _from_arrow(batch: Any, names: dict[str, str]) -> pl.DataFrame:
    if batch is None:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    columns = {name: batch.column(stored) for name, stored in names.items()}
    for name, column in columns.items():
        # pandas stores a zone such as +05:30, for which polars has no type.
        if re.fullmatch(r"[-+]\d\d:?(?!00)\d\d", getattr(column.type, "tz", None) or ""):
            columns[name] = column.cast("string")
    return pl.DataFrame({name: pl.Series(column) for name, column in columns.items()})


def _levels(names: list[str]) -> list[list[str]]:
    """pandas stores a header of two rows as names like `('Close', 'AAPL')`."""
    pairs = [(name, "") for name in names]
    for i, name in enumerate(names):
        if re.fullmatch(r"\('[^']*', '[^']*'\)", name):
            with suppress(SyntaxError, ValueError):
                pairs[i] = ast.literal_eval(name)
    return [list(level) for level in zip(*pairs, strict=True) if any(level)]


def _open_workbook(part: Part) -> list[Sheet]:
    import fastexcel

    with _decoding(part.label), part.seekable() as stream:
        content = stream.read()
        if content.startswith(b"PK"):
            _check_workbook(zipfile.ZipFile(io.BytesIO(content)), part)
        book = fastexcel.read_excel(content)
        tabs = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        ]
        grids = {tab.name: tab.to_polars() for tab in tabs if tab.visible == "visible"}
    sheets = [sheet for name in grids if (sheet := _tab(part, name, grids[name]))]
    if not sheets:
        raise NoTable(f"{part.label} is empty.")
    tables = [sheet for sheet in sheets if sheet.sample.width > 2 and len(sheet.sample) > 1]
    if len(tables or sheets) == 1:  # the only table is known by the file's name
        only = (tables or sheets)[0]
        return [replace(s, name=part.name) if s is only else s for s in sheets]
    return sheets


def _tab(part: Part, name: str, grid: pl.DataFrame) -> Sheet | None:
    label = f"{part.label}, sheet {name}"
    check_columns(grid.width, label)
    rows = [[(cell or "").strip() for cell in row] for row in grid.head(SAMPLE_ROWS).iter_rows()]
    if not any(map(any, rows)):
        return None
    header = find_header(rows)
    body = grid[header.start :, : len(header.names)]
    body.columns = header.names
    layout = {"format": "Excel", "header rows": str(len(header.rows))}
    path = f"{SUFFIX.sub('', part.name)}/{name}"
    return replace(sheet_of(body, path, label, header.rows, layout, header.start + 1), tab=name)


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


def _with_partitions(sheet: Sheet) -> Sheet:
    """Folders named `key=value` (hive partitions) become columns."""
    folders = (folder.partition("=") for folder in PurePosixPath(sheet.name).parent.parts)
    found = {
        key: pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value), pl.String)
        for key, _, value in folders
        if key and value and key not in sheet.sample.columns
    }
    if not found:
        return sheet

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for chunk in sheet.chunks([name for name in columns if name not in found]):
            yield chunk.with_columns(**{key: found[key] for key in columns if key in found})

    header = [[*level, *found] for level in sheet.header]
    return replace(sheet, sample=sheet.sample.with_columns(**found), chunks=chunks, header=header)
