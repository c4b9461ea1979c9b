"""Returns other than a symbol's own: against the market, or from a column that looks ahead."""

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.market.assembly import PanelBuilder
from trainshed.market.calendar import Calendar
from trainshed.market.leaks import rows_summed
from trainshed.tables.arrays import Floats, Mask
from trainshed.tables.timeline import Timeline

RETURN, RELATIVE, VOLATILITY = "return", "relative_return", "volatility"
BUILT_IN = (RETURN, RELATIVE, VOLATILITY)
FORWARD = " (forward return)"  # ends the name of such a target
_MOST_CHECKED = 200_000


def is_return(target: str) -> bool:
    """Whether symbols can be ranked, and traded, by a forecast of it."""
    return target in (RETURN, RELATIVE) or target.endswith(FORWARD)


def relative_returns(returns: Floats, timeline: Timeline) -> Floats:
    """Less the market's move since the symbol's last bar.

    The market's move at a time is the mean log return of the symbols that have a bar then.
    """
    moment = np.searchsorted(np.unique(timeline.time), timeline.time)
    symbols = np.bincount(moment)
    if np.mean(symbols[moment] > 1) < 0.5:
        raise UserError(
            f"data.target={RELATIVE} is a return less the mean of all symbols at that time, but "
            "most of these bars are alone at their time. Give several symbols whose bars share "
            "their times."
        )
    market = np.concatenate([[0], np.cumsum(np.bincount(moment, returns) / symbols)])
    before = timeline.previous(moment, first=moment - 1)
    return returns - (market[moment + 1] - market[before + 1])


def when_known(values: Floats, timeline: Timeline, lag: int) -> Floats:
    """Each value `lag` rows later in its series, so that no later step can see it early."""
    if not lag:
        return values
    source = np.arange(len(values)) - lag
    return np.where(source >= timeline.edges[timeline.symbol], values[source.clip(0)], np.nan)


def is_forward_return(name: str, values: Floats, lag: int, builder: PanelBuilder) -> bool:
    """Whether a lagged target takes both signs about zero. It refuses a lag that is too short."""

    def compute(train: Mask) -> bool:
        seen = values[train & np.isfinite(values)]
        if (rows := rows_summed(seen[-_MOST_CHECKED:])) > lag:
            raise UserError(
                f"{name} is a return over {rows} rows, so with data.target_lag={lag} its history "
                f"would give away part of each label. Set data.target_lag={rows}, or more."
            )
        return bool(len(seen) and seen.min() < 0 < seen.max() and abs(seen.mean()) < seen.std())

    return bool(builder.stats.learn("forward_return", compute))


def refuse_next_open(frame: pl.DataFrame, name: str, lag: int, train: Mask) -> None:
    """A return from open to open ends a row later than one from close to close."""
    rows = frame.select("symbol", "open", "close", label=pl.nth(frame.columns.index(name)))
    ends = {"open": pl.col("open").shift(-1), "close": pl.col("close")}
    moves = {key: (end / end.shift(lag)).over("symbol") for key, end in ends.items()}
    rows = rows.filter(train).head(_MOST_CHECKED).select("label", **moves).drop_nulls()
    to_open, to_close = rows.select(
        (1 - pl.corr(key, "label", method="spearman")).alias(key) for key in ends
    ).row(0)
    if len(rows) >= 100 and to_open < 0.1 * to_close - 1e-9:
        raise UserError(
            f"{name} ends at an open, so with data.target_lag={lag} its history would give away "
            f"the next open. Set data.target_lag={lag + 1}."
        )


def in_fractions(name: str, values: Floats, usual: Floats, builder: PanelBuilder) -> Floats:
    """Costs are fractions, so a column in percent must be too. `usual` is the prices' own size."""

    def compute(train: Mask) -> float:
        ratio = np.nanmean(np.abs(values[train])) / np.mean(usual[train])
        return float(100 ** round(np.log10(ratio) / 2)) if ratio > 10 else 1.0

    if (unit := builder.stats.learn("target_unit", compute)) > 1:
        builder.warnings.append(
            f"{name} is far larger than the prices' returns, as if in percent or basis points. It "
            f"is divided by {unit:,.0f}, so that its forecasts compare with costs."
        )
    return values / unit


def own_size(values: Floats, builder: PanelBuilder) -> Floats:
    """The trailing size of returns that come without prices, drawn towards that of training."""
    variance = builder.stats.moments("target", values, builder.timeline)[1] ** 2
    usual = variance[builder.timeline.symbol]
    recent = builder.timeline.trailing(np.where(np.isnan(values), usual, values**2), half_life=64)
    return np.sqrt(0.7 * recent + 0.3 * usual)


def add_forward_return(
    name: str, values: Floats, volatility: Floats, builder: PanelBuilder, calendar: Calendar
) -> str:
    """`volatility` need only be in proportion to its size. Returns the target's name."""
    size = builder.stats.moments("target_size", values / volatility, None)[1]
    builder.return_target(name, values, volatility * size, np.ones(calendar.is_open.size))
    return name + FORWARD
