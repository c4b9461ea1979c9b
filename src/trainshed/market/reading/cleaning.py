"""Duplicated, conflicting and impossible bars, and adjusted closes. Frames arrive in order."""

import polars as pl

from trainshed.errors import UserError
from trainshed.market.reading.bars import PRICES, SAME_SYMBOL, Ledger, counted, first_of, some

_OPEN, _HIGH, _LOW, _CLOSE = map(pl.col, PRICES)
_REPEATED = SAME_SYMBOL & (pl.col("time") == pl.col("time").shift())
# Beyond these shares, the file is something other than it seems.
_MOST_CONFLICTS = 0.1
_MOST_IMPOSSIBLE = 0.25
_MOST_NEGATIVE = 0.1
_FEW = 4


def _where(frame: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    return frame.lazy().select(condition.fill_null(False)).collect().to_series()


def without_repeats(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Of several bars for one time, the first in the file stays, unless it was unfinished."""
    repeated = _where(frame, _REPEATED)
    if not repeated.any():
        return frame
    # A download made during a bar holds the start of it, and the next download the whole.
    grown = (_OPEN.diff() == 0) & (_HIGH.diff() >= 0) & (_LOW.diff() <= 0)
    grown &= (pl.col("volume").diff() > 0) & (_CLOSE.diff() != 0)
    frame = ledger.drop(frame, _where(frame, (_REPEATED & grown).shift(-1)), "unfinished")
    repeated = _where(frame, _REPEATED)
    # Two exports of one bar often differ by a tick in the open, and in how they round.
    apart = ((price - price.shift()).abs() > 1e-3 * price.abs() for price in (_OPEN, _HIGH, _LOW))
    conflicting = repeated & _where(frame, pl.any_horizontal(_CLOSE.shift() != _CLOSE, *apart))
    if conflicting.any():
        _report_conflicts(frame, conflicting, ledger)
    ledger.count("conflicting", conflicting.sum())
    ledger.count("duplicate", (repeated & ~conflicting).sum())
    return frame.filter(~repeated)


def _report_conflicts(frame: pl.DataFrame, conflicting: pl.Series, ledger: Ledger) -> None:
    shares = pl.DataFrame({"symbol": frame["symbol"], "rows": conflicting}).group_by("symbol")
    rows = pl.col("rows")
    worst = shares.agg(bad=(rows.mean() > _MOST_CONFLICTS) & (rows.sum() > _FEW)).filter("bad")
    if len(worst):
        among = conflicting & frame["symbol"].is_in(worst["symbol"].implode())
        raise UserError(
            f"{counted(among.sum(), 'row')} repeat a time with other prices (first: "
            f"{first_of(frame, among)}). If the file holds several symbols, add "
            "data.columns.symbol=NAME; if the time of day has its own column, add "
            "data.columns.time=NAME. Single trades, and times that a spreadsheet has rounded, "
            "cannot be read as bars."
        )
    naive = getattr(frame["time"].dtype, "time_zone", None) is None
    autumn = frame["time"].filter(conflicting).dt.month().is_in([10, 11]).any()
    hint = " If the clocks went back then, set data.timezone." if naive and autumn else ""
    ledger.warn(
        f"Dropped {counted(conflicting.sum(), 'bar')} for repeating a time with other prices "
        f"(first: {first_of(frame, conflicting)}); the earlier row was kept.{hint}"
    )


def positive(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A price of zero or less has no log return. The next return spans the dropped bars."""
    prices = [name for name in (*PRICES, "adj_close") if name in frame]
    bad = _where(frame, pl.any_horizontal(pl.col(prices) <= 0))
    if not bad.any():
        return frame
    ledger.warn(
        f"Dropped {counted(bad.sum(), 'bar')} with a price of zero or less, which has no log "
        f"return (first: {first_of(frame, bad)})."
    )
    negative = _CLOSE < 0
    series = frame.group_by("symbol").agg(
        bad=(negative.mean() > _MOST_NEGATIVE) & (negative.sum() > _FEW)
    )
    if len(names := series.filter("bad")["symbol"].sort()):
        ledger.warn(
            f"Left out {some(names)}: often below zero, like a spread or a series adjusted by "
            "differences, so its percentage changes mean nothing. Use ratio-adjusted prices or "
            "the contracts themselves."
        )
        bad = bad | frame["symbol"].is_in(names.implode())
    return ledger.drop(frame, bad, "non_positive")


def possible(frame: pl.DataFrame, ledger: Ledger, *, trusted: bool) -> pl.DataFrame:
    """`trusted`: the user has named the high and the low, so they cannot be mistaken."""
    top, bottom = pl.max_horizontal(_OPEN, _CLOSE), pl.min_horizontal(_OPEN, _CLOSE)
    outside = _where(frame, (top > _HIGH) | (bottom < _LOW))
    if not outside.any():
        return frame
    # Adjusted prices are rounded one by one, which can put a close a hair above the high.
    clearly = _where(frame, (top > _HIGH * 1.00001) | (bottom < _LOW * 0.99999))
    if not trusted and clearly.sum() > max(_FEW, _MOST_IMPOSSIBLE * len(frame)):
        raise UserError(
            f"In {clearly.sum():,} of {len(frame):,} bars the open or close lies outside the range "
            f"from low to high (first: {first_of(frame, clearly)}), so these columns do not belong "
            "together. Name them with data.columns.high=NAME data.columns.low=NAME, or use the "
            "close alone: data.columns.open=none data.columns.high=none data.columns.low=none."
        )
    # A settlement price can lie a little outside the traded range; a misplaced digit, far outside.
    impossible = _where(frame, (_HIGH < _LOW) | (top > _HIGH * 1.1) | (bottom < _LOW / 1.1))
    for rows, text in (
        (
            impossible,
            "Dropped {} with the high below the low, or the open or close far outside them",
        ),
        (clearly & ~impossible, "Widened the range of {} to hold the open and the close"),
    ):
        if rows.any():
            ledger.warn(
                f"{text.format(counted(rows.sum(), 'bar'))} (first: {first_of(frame, rows)})."
            )
    frame = ledger.drop(frame, impossible, "impossible")
    return frame.with_columns(
        high=pl.max_horizontal(top, _HIGH), low=pl.min_horizontal(bottom, _LOW)
    )


def sensible_volume(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    negative = _where(frame, pl.col("volume") < 0)
    if not negative.any():
        return frame
    ledger.warn(
        f"Kept {counted(negative.sum(), 'bar')} without their negative volume "
        f"(first: {first_of(frame, negative)})."
    )
    return frame.with_columns(frame["volume"].set(negative, None))


def adjusted(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Scale each bar as its adjusted close is scaled, so that splits and dividends are no jumps."""
    frame = frame.with_columns(raw_close=_CLOSE)
    if "adj_close" not in frame:
        return frame
    _check_one_basis(frame, ledger)
    frame = frame.with_columns(close=pl.col("adj_close").fill_null(_CLOSE)).drop("adj_close")
    for name in PRICES[:3]:  # dividing first keeps a high that is the close equal to it
        price = pl.when(pl.col("raw_close") == _CLOSE).then(name)
        frame = frame.with_columns(price.otherwise(pl.col(name) / pl.col("raw_close") * _CLOSE))
    return frame


def _check_one_basis(frame: pl.DataFrame, ledger: Ledger) -> None:
    """Each download adjusts up to its own day, so two of them do not join."""
    close = pl.col("adj_close").fill_null(_CLOSE)
    stated, step = _CLOSE.log().diff(), close.log().diff()
    seam = pl.col("adj_close").is_null() != pl.col("adj_close").shift().is_null()
    # A dividend or a split adds to the stated return; a reverse split takes a jump out of it.
    lowered = (step < stated - 0.005) & (stated < 0.3)
    false = _where(frame, SAME_SYMBOL & (lowered | (seam & ((step - stated).abs() > 0.005))))
    if false.any():
        ledger.warn(
            f"At {counted(false.sum(), 'bar')} the adjusted close moves as no dividend or split "
            f"would move it (first: {first_of(frame, false)}), which makes a false return. If "
            "downloads of different days meet there, download the whole range at once, or add "
            "data.columns.adj_close=none."
        )
