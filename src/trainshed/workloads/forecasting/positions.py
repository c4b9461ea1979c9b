"""What a strategy holds from the next open on, as shares of the capital."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trainshed.market.backtest.portfolio import Strategy
from trainshed.market.backtest.tape import Tape, fees_seen, volatilities
from trainshed.market.panel import Panel
from trainshed.tables.arrays import Floats, Ints
from trainshed.workloads.forecasting.forecasts import origins_of
from trainshed.workloads.forecasting.holdings import read_holdings
from trainshed.workloads.new_data import newest_of

MOST_CLOSES = 250  # to replay, each of which takes a forecast for every symbol


@dataclass(frozen=True)
class Trader:
    """Both methods give a position for each of `newest`, the last rows of their symbols."""

    strategy: Strategy
    panel: Panel
    expected: Callable[[Ints], Floats]  # the median log return over the horizon, at these rows

    def from_holdings(self, newest: Ints, path: str) -> Floats:
        symbols = [self.panel.symbols[code] for code in self.panel.symbol[newest]]
        weights = read_holdings(path, symbols)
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
