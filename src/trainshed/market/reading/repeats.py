"""Several rows for one symbol and time: copies, corrections, or instruments that share a symbol.

An exchange lists a share's block deals and its issuer's bonds under the share's symbol. So a few
unused columns of text travel this far, to show which of them tells such rows apart.
"""

import re
from collections.abc import Collection

import polars as pl

from trainshed.errors import UserError, counted, some
from trainshed.market.reading.bars import PRICES, REPEATED, ReadNotes, first_of, rows_where
from trainshed.market.reading.cleaning import symbols_with_many
from trainshed.market.reading.columns import holds_numbers
from trainshed.tables.conventions import quote_override
from trainshed.tables.selection import column_key
from trainshed.tables.sheet import Sheet
from trainshed.tables.timeline import zone_of
from trainshed.tables.times import is_text, time_kind

_OPEN, _HIGH, _LOW, _CLOSE = map(pl.col, PRICES)
_MOST_CONFLICTS = 0.1  # beyond this share, the file is something other than it seems
_MOST_LABELS = 4
_LABEL = "label "  # then the column's key for an override, a space, and its name
_CLASS = re.compile(
    r"(?i)series|srs|class|board|segment|sgmt|group|type?\b|instr|market|exchange|venue|currency"
    r"|session|side|interval|timeframe"
)


def label_columns(sheet: Sheet, used: Collection[str]) -> dict[str, str]:
    """Name in the frame -> column. Those named like a class of instrument come first."""
    columns = sheet.sample.columns
    unused = (cells for cells in sheet.sample[:, :40] if cells.name not in used)
    labels = [cells.name for cells in unused if _holds_labels(cells)]
    labels.sort(key=lambda name: not _CLASS.search(name))
    return {f"{_LABEL}{column_key(name, columns)} {name}": name for name in labels[:_MOST_LABELS]}


def _holds_labels(cells: pl.Series) -> bool:
    if not (is_text(cells) or cells.dtype.is_integer()):
        return False
    if _CLASS.search(cells.name) and cells.n_unique() <= max(2, len(cells) // 4):
        return True  # `Segment` may be numbered, but `Market Cap` is no class
    first = cells.drop_nulls().head(12)
    return bool(len(first)) and not (time_kind(first) or holds_numbers(first))


def drop_repeats(frame: pl.DataFrame, notes: ReadNotes) -> pl.DataFrame:
    """Of several bars for one time, the first in the file stays, unless it was unfinished."""
    labels = [name for name in frame.columns if name.startswith(_LABEL)]
    if not rows_where(frame, REPEATED).any():
        return frame.drop(labels)
    # Two exports of one bar often differ by a tick in the open, and in how they round.
    apart = ((price - price.shift()).abs() > 1e-3 * price.abs() for price in (_OPEN, _HIGH, _LOW))
    differs = REPEATED & pl.any_horizontal(_CLOSE.shift() != _CLOSE, *apart)
    _refuse_other_instruments(frame, labels, rows_where(frame, differs))
    # A download made during a bar holds the start of it, and the next download the whole.
    grown = (_OPEN.diff() == 0) & (_HIGH.diff() >= 0) & (_LOW.diff() <= 0)
    grown &= (pl.col("volume").diff() > 0) & (_CLOSE.diff() != 0)
    frame = notes.drop(frame, rows_where(frame, (REPEATED & grown).shift(-1)), "unfinished")
    repeated, conflicting = rows_where(frame, REPEATED), rows_where(frame, differs)
    if conflicting.any():
        _report_conflicts(frame, conflicting, notes)
    notes.count("conflicting", conflicting.sum())
    notes.count("duplicate", (repeated & ~conflicting).sum())
    return frame.drop(labels).filter(~repeated)


def _refuse_other_instruments(frame: pl.DataFrame, labels: list[str], rows: pl.Series) -> None:
    """One row is enough under a name like `SERIES`. Under `source`, a few may be corrections."""
    many = bool(symbols_with_many(frame, rows, _MOST_CONFLICTS))
    found = {}
    for label in (label for label in labels if many or _CLASS.search(label)):
        other = rows & rows_where(frame, pl.col(label) != pl.col(label).shift())
        if other.any() and (_CLASS.search(label) or 2 * other.sum() > rows.sum()):
            found[label] = other
    if not found:
        return
    label = min(found, key=lambda label: (-found[label].sum(), frame[label].n_unique()))
    key, _, name = label.removeprefix(_LABEL).partition(" ")
    counts = frame.group_by(label, maintain_order=True).len("\0").drop_nulls()
    counts = counts.sort("\0", descending=True, maintain_order=True)
    values = counts[label].cast(pl.String).str.strip_chars().unique(maintain_order=True)
    each = f" To read each as a series, add data.columns.symbol={key}."
    raise UserError(
        f"Rows for one time have other prices and differ in {name} (first: "
        f"{first_of(frame, found[label])}), which holds {some(values, 8)}. Keep one kind, as with "
        f"{quote_override(f'where.{key}', values[0])} for the commonest."
        + (each if frame["symbol"].n_unique() == 1 and not _CLASS.search(name) else "")
    )


def _report_conflicts(frame: pl.DataFrame, conflicting: pl.Series, notes: ReadNotes) -> None:
    if names := symbols_with_many(frame, conflicting, _MOST_CONFLICTS):
        among = conflicting & frame["symbol"].is_in(names)
        raise UserError(
            f"{counted(among.sum(), 'row')} repeat a time with other prices (first: "
            f"{first_of(frame, among)}). If the file holds several symbols, add "
            "data.columns.symbol=NAME; if a column tells kinds of rows apart, keep one with "
            "data.where.NAME=VALUE; if the time of day has its own column, add "
            "data.columns.time=NAME. Single trades, and times that a spreadsheet has rounded, "
            "cannot be read as bars."
        )
    naive = zone_of(frame["time"]) is None
    autumn = frame["time"].filter(conflicting).dt.month().is_in([10, 11]).any()
    hint = " If the clocks went back then, set data.timezone." if naive and autumn else ""
    notes.warn(
        f"Dropped {counted(conflicting.sum(), 'bar')} for repeating a time with other prices "
        f"(first: {first_of(frame, conflicting)}); the earlier row was kept.{hint}"
    )
