"""Databento's DBN files, and what its CSV and Parquet exports have in common with them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.files.parts import Part, damaged
from trainshed.market.reading.bars import PRICES
from trainshed.tables.header import name_key
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, NoTable, Sheet

_BAR_TYPES = [0x11, 0x20, 0x21, 0x22, 0x23, 0x24]
# The same in DBN versions 1 to 3. Viewing it with NumPy makes no Python object for each record.
_RECORD = {
    "length": "u1",
    "rtype": "u1",
    "publisher_id": "<u2",
    "instrument_id": "<u4",
    "ts_event": "<i8",
    **dict.fromkeys(PRICES, "<i8"),
    "volume": "<u8",
}
_CME = "1"  # its publisher id. Other venues renumber their instruments from day to day
_UNDEFINED = 9.2e18  # just under the largest int64
_ASK = "Request an OHLCV schema, such as ohlcv-1m."


def is_dbn(part: Part) -> bool:
    return part.head.startswith(b"DBN") and part.head[3:4] < b"\t"


def is_databento(sheet: Sheet) -> bool:
    keys = set(map(name_key, sheet.sample.columns))
    return "tsevent" in keys or {"rtype", "instrumentid"} <= keys


def open_dbn(part: Part) -> Sheet:
    metadata, start = _metadata(part)
    if not str(metadata.schema).startswith("ohlcv"):
        held = metadata.schema or "a mix of"
        raise NoTable(f"{part.label} holds {held} records, not bars. {_ASK}")
    mappings = _mappings(metadata.mappings)
    size = 64 if metadata.ts_out else 56

    def chunks(columns: Sequence[str], block: int = 1 << 24) -> Iterator[pl.DataFrame]:
        for records in _records(part, start, size, block):
            named = _with_symbols(records, mappings)
            yield named.select(LINE, *columns) if columns else named

    sample = next(chunks([], 1 << 14), None)
    if sample is None:
        raise NoTable(
            f"{part.label} has no records, only a valid DBN header. Check the symbols and dates "
            "of the request."
        )
    sample = sample.drop(LINE).head(SAMPLE_ROWS)
    layout = {"format": f"DBN {part.head[3]}", "schema": str(metadata.schema)}
    return Sheet(part.name, part.label, sample, chunks, [sample.columns], layout)


def _metadata(part: Part) -> tuple[Any, int]:
    import databento_dbn

    if part.head[3] > 3:
        raise UserError(f"{part.label} is DBN version {part.head[3]}; versions 1 to 3 are read.")
    length, data = 8 + int.from_bytes(part.head[4:8], "little"), bytearray()
    with closing(part.blocks(1 << 16)) as blocks:
        while len(data) < length and (block := next(blocks, b"")):
            data += block
    if len(data) < length:
        raise damaged(part.label, "it ends within its header")
    try:
        return databento_dbn.Metadata.decode(bytes(data[:length])), length
    except (databento_dbn.DBNError, ValueError) as error:
        raise damaged(part.label, error) from None


def _mappings(mappings: dict[str, list[dict[str, Any]]]) -> pl.DataFrame:
    rows = [
        (symbol, int(span["symbol"]), span["start_date"], span["end_date"])
        for symbol, spans in mappings.items()
        for span in spans
        if span["symbol"].isdigit()
    ]
    schema = {"symbol": pl.String, "instrument_id": pl.UInt32, "start": pl.Date, "end": pl.Date}
    return pl.DataFrame(rows, schema=pl.Schema(schema), orient="row")


def _records(part: Part, start: int, size: int, block_size: int) -> Iterator[pl.DataFrame]:
    layout = np.dtype({"names": list(_RECORD), "formats": list(_RECORD.values()), "itemsize": size})
    rest, line = b"", 1
    for block in part.blocks(block_size):
        data, start = rest + block[start:], max(start - len(block), 0)
        records = np.frombuffer(data, layout, len(data) // size)
        rest = data[len(records) * size :]
        are_bars = (records["length"] == size // 4) & np.isin(records["rtype"], _BAR_TYPES)
        if not are_bars.all():
            raise UserError(
                f"{part.label} holds other records among its bars, as a live recording does. "
                "Request the bars from the historical API."
            )
        if len(records):
            columns = {name: records[name].copy() for name in list(_RECORD)[2:]}
            yield pl.DataFrame(columns).with_row_index(LINE, line)
        line += len(records)
    if rest:
        raise damaged(part.label, "it ends in the middle of a record")


def _with_symbols(records: pl.DataFrame, mappings: pl.DataFrame) -> pl.DataFrame:
    """An instrument id names a symbol only between two dates."""
    records = records.with_columns(pl.col("ts_event").cast(pl.Datetime("ns", "UTC")))
    records = records.with_columns(day=pl.col("ts_event").dt.date())
    on = ["instrument_id", "day"]
    days = records.select(on).unique().join(mappings, on="instrument_id")
    days = days.filter(pl.col("day").is_between("start", "end", closed="left"))
    named = records.join(days.select(*on, "symbol"), on=on, how="left", maintain_order="left")
    return named.drop("day")


def refuse_other_schemas(sheet: Sheet) -> None:
    """A CSV of trades has a time and a price, and would pass for a series of closes."""
    keys = set(map(name_key, sheet.sample.columns))
    if "close" not in keys and keys & {"rtype", "tsrecv"}:
        raise NoTable(f"{sheet.label} holds trades, quotes or other records, not bars. {_ASK}")


def instrument_columns(sheet: Sheet) -> list[str]:
    return [
        name for name in sheet.sample.columns if name_key(name) in ("instrumentid", "publisherid")
    ]


def contracts(chunk: pl.DataFrame, symbols: pl.Series | None) -> pl.Series | None:
    """Where the symbol does not name the contract (`ES.v.0`, or none), the instrument id does."""
    columns = {name_key(cells.name): cells for cells in chunk}
    if "instrumentid" not in columns:
        return None
    on_cme = "publisherid" in columns and str(columns["publisherid"].first()).strip() == _CME
    nameless = pl.repeat(on_cme, len(chunk), eager=True)
    if symbols is not None:
        nameless = symbols.str.contains(r"\.([cnv]\.\d+|FUT)$").fill_null(nameless)
    if not nameless.any():
        return None
    return ("#" + columns["instrumentid"].cast(pl.String).str.strip_chars()).set(~nameless, None)


def scaled(frame: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """Prices as decimals, and whether they were fixed: whole billionths.

    Their size decides, since a spreadsheet may have saved either kind as the other's type.
    """
    prices = [name for name in PRICES if name in frame.columns]
    close = pl.col("close").filter(pl.col("close").abs() < _UNDEFINED)
    fixed = frame.select(((close.abs().max() >= 1e6) & (close % 1 == 0).all()).fill_null(False))
    for name in prices:  # one at a time, for memory
        price = frame.drop_in_place(name).to_numpy(writable=True)
        price[np.abs(price) >= _UNDEFINED] = np.nan
        price /= 1e9 if fixed.item() else 1  # polars would multiply by 1e-9, which is inexact
        frame.insert_column(frame.width, pl.Series(name, price, nan_to_null=True))
    return frame, fixed.item()
