"""What an agent sees at a close. It is gathered by index, so no window is ever stored."""

import torch
from torch import Tensor

from trainshed.errors import UserError
from trainshed.market.backtest.ledger import POSITIONS
from trainshed.market.panel import Panel


class Observer:
    """An observation is the context's earlier returns, the newest bar's features, the next bar's
    calendar, and the position held (one-hot). The features sum up the rest of the past.
    """

    def __init__(self, panel: Panel, device: torch.device | str) -> None:
        self.device = device
        self._bars = torch.from_numpy(panel.bar_inputs()).to(device)
        lags = panel.context - 1
        returns = torch.cat([self._bars.new_zeros(lags), self._bars[:, 0]])
        self._earlier = returns.unfold(0, lags, 1)  # a view: entry i ends just before row i
        self._one_hot = torch.eye(len(POSITIONS), device=device)
        self.names = [
            *(f"return_{lag}_before" for lag in range(lags, 0, -1)),
            *panel.observed_names,
            *(f"next_{name}" for name in panel.known_names),
            *("is_short", "is_flat", "is_long"),
        ]

    @property
    def size(self) -> int:
        return len(self.names)

    def __call__(self, row: Tensor, held: Tensor) -> Tensor:
        """[batch] rows of the panel and indices into `POSITIONS`, to [batch, size]."""
        parts = (self._earlier, row), (self._bars, row), (self._one_hot, held)
        return torch.cat([table.index_select(0, index) for table, index in parts], dim=1)


def require_prices(panel: Panel) -> None:
    if panel.prices is None:
        raise UserError(not_a_return(panel.target))


def not_a_return(target: str) -> str:
    return (
        f"An agent learns from returns, so it cannot use data.target={target}. "
        "Leave data.target unset; data.features adds a column to what it sees."
    )
