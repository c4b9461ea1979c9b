"""What a strategy holds from the next open on, as shares of the capital."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from trainshed.errors import UserError, some
from trainshed.market.backtest.portfolio import Strategy
from trainshed.market.backtest.tape import Tape, fees_seen, volatilities
from trainshed.market.panel import Panel
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.table import read_table
from trainshed.workloads.forecasting.forecasts import origins_of
from trainshed.workloads.new_data import newest_of

logger = logging.getLogger(__name__)

MOST_CLOSES = 250  # to replay, each of which takes a forecast for every symbol
_HELD = "a table with the columns symbol and position, a share of the capital such as 0.1"


@dataclass(frozen=True)
class Trader:
    """Both methods give a position for each of `newest`, the last rows of their symbols."""

    strategy: Strategy
    panel: Panel
    expected: Callable[[Ints], Floats]  # the median log return over the horizon, at these rows

    def from_holdings(self, newest: Ints, path: str) -> Floats:
        names, held = [self.panel.symbols[code] for code in self.panel.symbol[newest]], _read(path)
        if others := sorted(name for name in held.keys() - set(names) if held[name]):
            logger.warning("Held, but without a current forecast: %s.", some(others, 20))
        weights = np.array([held.get(name, 0.0) for name in names])
        return self.strategy.next_weights(self.panel, newest, self.expected(newest), weights)

    def from_replay(self, newest: Ints, rows: Ints, start: int) -> Floats:
        """A position depends on the one before, so `rows` are traded as the backtest would, from
        the close before `start`.
        """
        panel = self.panel
        closes = np.unique(panel.time[rows])
        first = int(np.clip(np.searchsorted(closes, start) - 1, 0, len(closes) - 1))
        period = self.strategy.part.rebalance  # whole ones are skipped, to keep its days
        first += max(len(closes) - first - MOST_CLOSES, 0) // period * period
        rows = np.union1d(rows[panel.time[rows] >= closes[first]], newest)
        tape = _tape(panel, rows)
        position = self.strategy.trade(tape, self.expected(rows)).position / len(tape.symbols)
        return position[np.searchsorted(rows, newest)]


def _tape(panel: Panel, rows: Ints) -> Tape:
    """Only what a decision needs. The last order counts as filled, since its bar is yet to come.

    For the same reason, a position drifts only up to the newest close.
    """
    assert panel.prices
    last, opens = newest_of(panel, rows), panel.prices.open
    close = panel.prices.close.take(rows + 1, mode="clip")
    valued_at = np.where(np.roll(last, -1), close, opens.take(rows + 2, mode="clip"))
    steps = origins_of(panel, rows).with_columns(
        last=last,
        move=valued_at / opens.take(rows + 1, mode="clip") - 1,
        can_buy=panel.prices.can_buy.take(rows + 1, mode="clip") | last,
        can_sell=panel.prices.can_sell.take(rows + 1, mode="clip") | last,
        fee_seen=fees_seen(panel, rows),
        volatility=volatilities(panel)[rows],
    )
    return Tape(steps, days_a_year=np.nan, costs="")


def _read(path: str) -> dict[str, float]:
    """An earlier output of `predict` will do, although it repeats a symbol for each horizon."""
    table = read_table(path).rename(lambda name: name.strip().lower())
    if not {"symbol", "position"} <= set(table.columns):
        raise UserError(f"held needs {_HELD}. This one has {some(table.columns, 8)}.")
    table = table.select(pl.col("symbol").cast(pl.String), "position").drop_nulls().unique()
    if len(table) and not (
        table["position"].dtype.is_numeric() and table["position"].abs().lt(10).all()
    ):
        raise UserError(f"held needs {_HELD}, and not a number of shares or a percentage.")
    for name in table["symbol"].filter(table["symbol"].is_duplicated()).head(1):
        raise UserError(f"held gives {name} several positions. Keep only the present one.")
    return dict(table.rows())
