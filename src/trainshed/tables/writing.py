"""Write a table that comes in parts as CSV or Parquet, without holding all of it."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pyarrow.parquet as pq

from trainshed.files.atomic import replacing
from trainshed.files.spreadsheets import FORMULA, NUMBER, escape_formula
from trainshed.tables.times import is_text

_ROWS_A_WRITE = 100_000


def write_table(parts: Iterator[pl.DataFrame], out: Path) -> int:
    """The file has another name until it is whole. Returns the number of rows."""
    first = next(parts)  # bad data is refused before anything is created
    write = _write_csv if out.suffix.lower() == ".csv" else _write_parquet
    with replacing(out) as partial:
        return write(first, parts, partial)


def _write_csv(first: pl.DataFrame, rest: Iterator[pl.DataFrame], path: Path) -> int:
    rows, iso = 0, "%Y-%m-%dT%H:%M:%S%.f"
    zoned = cs.datetime(time_zone="*").dt.to_string(f"{iso}%:z")
    with path.open("wb") as file:
        for number, part in enumerate(chain([first], rest)):
            cells = _without_formulas(part).with_columns(zoned)
            cells.write_csv(file, include_header=not number, datetime_format=iso)
            rows += len(part)
    return rows


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """`escape_formula` for every text, at the speed of polars."""
    texts = (pl.col(cells.name).cast(pl.String) for cells in frame if is_text(cells))
    return frame.with_columns(
        pl.when(text.str.contains(FORMULA) & ~text.str.contains(NUMBER))
        .then("'" + text)
        .otherwise(text)
        .name.keep()
        for text in texts
    ).rename(escape_formula)


def _write_parquet(first: pl.DataFrame, rest: Iterator[pl.DataFrame], path: Path) -> int:
    rows, group, schema = len(first), first, first.to_arrow().schema
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for part in rest:
            if len(group) >= _ROWS_A_WRITE:
                writer.write_table(group.to_arrow())
                group = group.clear()
            rows, group = rows + len(part), group.vstack(part)
        writer.write_table(group.to_arrow())
    return rows
