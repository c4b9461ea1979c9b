"""Parquet, Feather and Arrow files as sheets. Their columns keep their types."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import polars as pl

from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.files.parts import Part
from trainshed.tables.header import column_names
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, Sheet, check_columns, decoding

PARQUET = b"PAR1"
ARROW = (b"ARROW1\0", b"\xff\xff\xff\xff", b"FEA1")  # a file, a stream, and the first Feather
_BATCH_ROWS = 1 << 19

# Arrow's record batches, from an open file: at least these columns, at most this many rows each.
Batches = Callable[[IO[bytes], list[str], int], Iterable[Any]]


def open_parquet(part: Part) -> Sheet:
    from pyarrow.parquet import ParquetFile

    def batches(stream: IO[bytes], columns: list[str], rows: int) -> Any:
        return ParquetFile(stream).iter_batches(rows, columns=columns)

    with decoding(part.label), part.seekable() as stream:
        file = ParquetFile(stream)
        facts = file.metadata
        check_columns(facts.num_columns, part.label)
        limits.check_size(8 * facts.num_rows * facts.num_columns, part.label)
        first = next(file.iter_batches(SAMPLE_ROWS), None)
        return _sheet(part, "Parquet", file.schema_arrow, facts.metadata, first, batches)


def open_arrow(part: Part) -> Sheet:
    def batches(stream: IO[bytes], columns: list[str], rows: int) -> Iterator[Any]:
        total = 0  # its buffers may be compressed, and it does not state their sum
        for batch in _arrow_batches(part, stream)[1]:
            limits.check_size(total := total + batch.nbytes, part.label)
            limits.check_expansion(total, part.packed_size, part.label)
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    with decoding(part.label), part.seekable() as stream:
        schema, stored = _arrow_batches(part, stream)
        check_columns(len(schema), part.label)
        first = next((batch.slice(0, SAMPLE_ROWS) for batch in stored if len(batch)), None)
        return _sheet(part, "Arrow", schema, schema.metadata, first, batches)


def _arrow_batches(part: Part, stream: IO[bytes]) -> tuple[Any, Iterable[Any]]:
    from pyarrow import feather, ipc

    if part.head.startswith(b"FEA1"):
        table = feather.read_table(stream)
        return table.schema, table.to_batches()
    if part.head.startswith(b"ARROW1"):
        file = ipc.open_file(stream)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    reader = ipc.open_stream(stream)
    return reader.schema, reader


def _sheet(part: Part, kind: str, schema: Any, notes: Any, first: Any, batches: Batches) -> Sheet:
    _refuse_periods(schema, part.label)
    header = levels_of(schema.names)
    names = dict(zip(column_names(header), schema.names, strict=True))

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        wanted, line = {name: names[name] for name in columns}, 1
        with decoding(part.label), part.seekable() as stream:
            for batch in batches(stream, list(wanted.values()), _BATCH_ROWS):
                yield _from_arrow(batch, wanted).with_row_index(LINE, line)
                line += len(batch)

    pairs = (notes or {}).items()
    metadata = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in pairs}
    sample = _from_arrow(first, names)
    return Sheet(part.name, part.label, sample, chunks, header, {"format": kind}, metadata)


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


def levels_of(names: list[str]) -> list[list[str]]:
    """pandas stores a header of two rows as names like `('Close', 'AAPL')`."""
    pairs = [(name, "") for name in names]
    for i, name in enumerate(names):
        if re.fullmatch(r"\('[^']*', '[^']*'\)", name):
            with suppress(SyntaxError, ValueError):
                pairs[i] = ast.literal_eval(name)
    return [list(level) for level in zip(*pairs, strict=True) if any(level)]
