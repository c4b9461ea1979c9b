"""Write a table that comes in parts as CSV or Parquet, without holding all of it."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.files.atomic import atomically, replacing
from trainshed.files.spreadsheets import FORMULA, NUMBER, escape_formula
from trainshed.tables.times import is_text

_ROWS_A_WRITE = 50_000


def write_table(parts: Iterator[pl.DataFrame], out: Path) -> int:
    """The file has another name until it is whole. Returns the number of rows."""
    first = next(parts)  # bad data is refused before anything is created
    with replacing(out) as partial:
        if out.suffix.lower() == ".csv":
            return _write_csv(first, parts, partial)
        return _write_parquet(first, parts, partial, {})


def write_run_table(parts: Iterator[pl.DataFrame], out: Path, **metadata: str) -> None:
    """A Parquet file of a run directory."""
    with atomically(out) as partial:
        _write_parquet(next(parts), parts, partial, metadata)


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


def _write_parquet(
    first: pl.DataFrame, rest: Iterator[pl.DataFrame], path: Path, metadata: dict[str, str]
) -> int:
    rows, group, schema = len(first), first, first.head(0).to_arrow().schema
    repeating = first.select(~cs.float()).columns
    pool = pa.system_memory_pool()  # Arrow's own cannot use what NumPy has freed
    options = {"compression": "zstd", "use_dictionary": repeating, "memory_pool": pool}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        writer.add_key_value_metadata(metadata)
        for part in rest:
            if len(group) >= _ROWS_A_WRITE:
                writer.write_table(group.to_arrow())
                group = group.clear()
            rows, group = rows + len(part), group.vstack(part)
        writer.write_table(group.to_arrow())
    return rows
