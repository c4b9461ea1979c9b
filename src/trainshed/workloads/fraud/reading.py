"""From a user's table to transactions in order of time.

The frame has `row` (its place in the table), `time`, `user`, `merchant`, `amount`, `label` (1, 0
or null), perhaps `id`, and the declared columns as `number:NAME` and `category:NAME`.
"""

import os
from collections.abc import Callable
from typing import Any

import polars as pl

from trainshed.errors import UserError
from trainshed.market.table_times import as_time, has_dates
from trainshed.tables import read_table
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import Conventions
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.sheet import LINE
from trainshed.workloads.fraud.columns import Columns

Warn = Callable[[str], None]

NUMBER, CATEGORY = "number:", "category:"
READ_OPTIONS = ("dayfirst", "decimal", "encoding")
LARGEST_AMOUNT = 1e13  # sums of amounts are kept exactly, in 64 bits
_LABELS = dict.fromkeys(("1", "yes", "y", "true", "t", "fraud", "fraudulent"), 1)
_LABELS |= dict.fromkeys(("0", "no", "n", "false", "f", "legit", "legitimate", "genuine"), 0)
_LABELS |= dict.fromkeys(("not fraud", "no fraud", "non fraud", "normal"), 0)
_LABELS |= {"wahr": 1, "falsch": 0, "ja": 1, "nein": 0, "vrai": 1, "faux": 0, "oui": 1, "non": 0}


def table_of(data: Any, columns: Columns, warn: Warn) -> pl.DataFrame:
    """A path, or a polars or pandas frame."""
    if isinstance(data, str | os.PathLike):
        options = columns.model_dump(include=set(READ_OPTIONS))
        return read_table(os.fspath(data), **options, warn=warn)
    sheet = sheet_of_frame(data)
    return pl.concat(
        [sheet.sample.clear(), *(c.drop(LINE) for c in sheet.chunks(sheet.sample.columns))]
    )


def transactions(table: pl.DataFrame, columns: Columns, warn: Warn) -> pl.DataFrame:
    assert columns.amount
    time = _times(table, columns, warn)
    dated = time.is_not_null()  # first, since a row of totals may hold anything
    table, size = table.filter(dated), len(table)
    series = {
        "row": dated.arg_true().cast(pl.Int64),
        **({"id": _text(table[columns.id])} if columns.id else {}),
        "time": time.filter(dated),
        "user": _party(table, columns.named("user"), warn),
        "merchant": _party(table, columns.named("merchant"), warn),
        "amount": _numbers(table[columns.amount], columns, "data.amount"),
        "label": _labels(table[columns.label]) if columns.label else pl.lit(None, pl.Int8),
    }
    for name in columns.named("features"):
        series[NUMBER + name] = _numbers(table[name], columns, "data.features")
    for name in columns.named("categories"):  # the merchant category 0742 is 742 in another file
        series[CATEGORY + name] = _text(table[name]).str.replace(r"^0+(\d+)$", "$1")
    frame = table.select(**series).filter(pl.col("amount").abs() < LARGEST_AMOUNT)
    if frame.is_empty():
        raise UserError("No row of the table has both a time and an amount.")
    if len(frame) < size:
        first = pl.int_range(size, eager=True).is_in(frame["row"].implode()).arg_min()
        warn(
            f"Left out {size - len(frame):,} of {size:,} rows for want of a time or a usable "
            f"amount; the first is row {(first or 0) + 1} below the header."
        )
    return in_order(frame)


def in_order(frame: pl.DataFrame) -> pl.DataFrame:
    """Ties are broken by content: neither the file's order nor a label may change a score."""
    rest = pl.selectors.starts_with(NUMBER, CATEGORY)
    keys = ("time", party_key("user"), party_key("merchant"), "amount", rest)
    return frame.sort(keys, maintain_order=True)


def party_key(role: str) -> pl.Expr:
    """One file's 0042 is 42 in another, whose column was read as numbers."""
    return pl.col(role).str.replace_all(r"(^|/)0+(\d+)\b", "${1}${2}")


def _times(table: pl.DataFrame, columns: Columns, warn: Warn) -> pl.Series:
    names = columns.named("time")
    time = as_time(table, names, None, None, columns.dayfirst)
    assert time is not None
    if not has_dates(table[list(names)]):
        warn(f"{names[0]} holds whole numbers, not dates. They are taken as seconds.")
    return time.dt.cast_time_unit("ns")


def _text(cells: pl.Series) -> pl.Series:
    """The same text for 42 and for 42.0, which is what pandas makes of ids with a gap."""
    if cells.dtype.is_nested():
        raise UserError(f"The column {cells.name} holds lists, not names or numbers.")
    text = cells.cast(pl.String).str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1")
    return text.replace(["", "NaN"], None)


def _party(table: pl.DataFrame, names: tuple[str, ...], warn: Warn) -> pl.Series:
    for cells in map(table.get_column, names):
        if cells.dtype.is_float() and (cells.fill_nan(None).abs() > 2**53).any():
            warn(
                f"The ids in {cells.name} are written as decimals, which lose their last digits, "
                "so several may count as one. Export them as text or whole numbers."
            )
    # Taken as a name, N/A would be one node that joins strangers.
    parts = [text.set(is_missing(text), None) for text in (_text(table[name]) for name in names)]
    return pl.select(pl.concat_str(parts, separator="/")).to_series()


def _numbers(cells: pl.Series, columns: Columns, key: str) -> pl.Series:
    conventions = Conventions.of(decimal=columns.decimal)
    learn_decimal([cells], conventions)
    numbers = parse_numbers(cells, conventions)
    unread = cells.filter(numbers.is_null() & ~is_missing(cells))
    if len(unread) and not cells.dtype.is_float():
        other = ", or move the column to data.categories" if key == "data.features" else ""
        raise UserError(
            f"{key}: {quoted(unread[0])} in the column {cells.name} is not a number. "
            f"Mend or empty that cell{other}."
        )
    return numbers


def _labels(cells: pl.Series) -> pl.Series:
    text = _text(cells).str.to_lowercase().str.replace(r"^(no[nt]?)[-_]", "$1 ")
    labels = text.replace_strict(_LABELS, default=None, return_dtype=pl.Int8)
    if len(unread := cells.filter(labels.is_null() & ~is_missing(text))):
        raise UserError(
            f"data.label: the column {cells.name} holds {quoted(unread[0])}. Write labels as "
            "1 and 0, yes and no, or true and false, and leave unknown ones empty."
        )
    return labels
