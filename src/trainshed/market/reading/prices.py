"""Prices that a sheet lacks, in all its rows or in many: which bars stay, and what stands in."""

from collections.abc import Iterator

import polars as pl

from trainshed.errors import counted
from trainshed.market.reading.bars import NO_OPEN, PRICES, ReadNotes, rows_where

# More bad cells than this are not slips, but a column that the vendor does not fill.
SLIPS, SLIP_SHARE = 3, 0.02
_BESIDE_CLOSE = ("open", "high", "low")


def complete_prices(
    frame: pl.DataFrame, names: dict[str, str], label: str, notes: ReadNotes
) -> pl.DataFrame:
    """Every price is then present. `names` has each role's column, for the warnings."""
    roles = [role for role in (*_BESIDE_CLOSE, "adj_close") if role in frame]
    frame = frame.drop(role for role in roles if not frame[role].count())
    roles = [role for role in roles if role in frame]
    gaps = {role: rows for role in roles if (rows := _gaps(frame, role)) is not None}
    spared = _rows_to_spare(frame) if gaps else pl.Series()
    stand_ins = {role: gaps[role] & spared for role in _BESIDE_CLOSE if role in gaps}
    for warning in _warnings(gaps, stand_ins, names):
        notes.warn(f"{label}: {warning}")
    frame = _with_stand_ins(frame, stand_ins)
    needed = [name for name in (*PRICES, "adj_close") if name in frame]
    if any(frame[name].has_nulls() for name in needed):
        missing = rows_where(frame, pl.any_horizontal(pl.col(needed).is_null()))
        frame = notes.drop(frame, missing, "no_prices")
    return frame


def _warnings(
    gaps: dict[str, pl.Series], stand_ins: dict[str, pl.Series], names: dict[str, str]
) -> Iterator[str]:
    lost = {role: gaps[role] & ~rows for role, rows in stand_ins.items()}
    for role, rows in stand_ins.items():
        if rows.any():
            bars = counted(rows.sum(), "bar")
            yield f"{names[role]} is empty or 0 in {bars}, where other prices stand in for it."
    for group in (lost, {role: gaps[role] for role in gaps if role not in lost}):
        if count := max((rows.sum() for rows in group.values()), default=0):
            keys = " ".join(f"data.columns.{role}=none" for role in group)
            yield (
                f"{counted(count, 'bar')} dropped for having nothing or 0 in "
                f"{', '.join(map(names.__getitem__, group))}. To keep them, add {keys}."
            )


def _gaps(frame: pl.DataFrame, role: str) -> pl.Series | None:
    """Where a symbol often has a close but not this price. Among negative prices, 0 is a price."""
    if not (frame[role].has_nulls() or (frame[role] == 0).any()):
        return None
    price = pl.col(role).fill_null(0)
    gap = (price == 0) & (pl.col("close") > 0)
    often = (gap.sum() > SLIPS) & (gap.mean() > SLIP_SHARE) & (price.min() >= 0)
    rows = rows_where(frame, gap & (often.over("symbol") if "symbol" in frame else often))
    return rows if rows.any() else None


def _rows_to_spare(frame: pl.DataFrame) -> pl.Series:
    """A close alone among whole bars marks a day without trades, at which no order could fill."""
    stated = [pl.col(role) > 0 for role in _BESIDE_CLOSE if role in frame]
    has_more = pl.any_horizontal(stated or [pl.col("close") > 0]).fill_null(False)
    has_any = has_more.any().over("symbol") if "symbol" in frame else has_more.any()
    return rows_where(frame, has_more | ~has_any)


def _with_stand_ins(frame: pl.DataFrame, rows: dict[str, pl.Series]) -> pl.DataFrame:
    """The close stands in for the open: an order then fills later than it could, never sooner."""
    ends = ("open", "close")
    prices = (pl.col("close"), pl.max_horizontal(ends), pl.min_horizontal(ends))
    for role, price in zip(_BESIDE_CLOSE, prices, strict=True):
        if role == "open" and (role in rows or role not in frame):
            frame = frame.with_columns(pl.lit(rows.get(role, True)).alias(NO_OPEN))
        if role in rows:
            frame = frame.with_columns(pl.when(rows[role]).then(price).otherwise(role).alias(role))
        elif role not in frame:
            frame = frame.with_columns(price.alias(role))
    return frame
