"""Open a part as sheets, whatever its format and its name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from trainshed.files.parts import Part
from trainshed.tables.columnar import ARROW, PARQUET, open_arrow, open_parquet
from trainshed.tables.json_tables import is_json, open_json
from trainshed.tables.sheet import Sheet
from trainshed.tables.text import open_text
from trainshed.tables.tsf import is_tsf, open_tsf
from trainshed.tables.workbooks import WORKBOOK, open_workbook


def open_sheets(part: Part) -> list[Sheet]:
    if part.head.startswith(PARQUET):
        sheets = [open_parquet(part)]
    elif part.head.startswith(ARROW):
        sheets = [open_arrow(part)]
    elif part.head.startswith(WORKBOOK):
        sheets = open_workbook(part)
    elif is_tsf(part):
        sheets = [open_tsf(part)]
    elif is_json(part):
        sheets = open_json(part)
    else:
        sheets = [open_text(part)]
    return [_with_partitions(sheet) for sheet in sheets]


def is_binary_table(part: Part) -> bool:
    return part.head.startswith((PARQUET, *ARROW, *WORKBOOK))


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
