"""Many episodes on one tape, stepped together as tensors, and what an agent sees in them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from trainshed.errors import UserError
from trainshed.market.backtest.ledger import FLAT, POSITIONS, sides_traded
from trainshed.market.backtest.tape import decision_rows, tape_of
from trainshed.market.panel import Panel


class Observer:
    """An observation is the context's earlier returns, the newest bar's features, the next bar's
    calendar, and the position held (one-hot). The features sum up the rest of the past.

    It is gathered by index, so no window is ever stored.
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


class Transition(NamedTuple):
    """Whatever followed, the state after it is `row + 1` with `kept` held."""

    row: Tensor  # the panel's last row seen
    held: Tensor  # the action before
    action: Tensor
    reward: Tensor  # the backtest's net return for this step
    truncated: Tensor  # the episode ended here
    kept: Tensor  # the action, or the one before if the order was not filled


class Environment:
    """An episode starts flat at a random step, and is cut off after `length` steps or where its
    series leaves the split. A market has no last state, so no episode terminates.
    """

    def __init__(
        self, panel: Panel, split: str, observer: Observer, *, episodes: int, length: int
    ) -> None:
        self.observer, self.length, device = observer, length, observer.device
        self.tape = tape = tape_of(panel, split)
        self._row = torch.tensor(decision_rows(panel, split), device=device)
        self._last = torch.tensor(tape["last"], device=device)
        self._terms = tape.steps.select("move", "fee", "roll", "last").to_torch().float().to(device)
        # Most markets fill every order, and their steps need not ask.
        can = tape.steps.select("can_buy", "can_sell").to_torch()
        self._can = None if can.all() else can.to(device)
        self.cursor = torch.zeros(episodes, dtype=torch.long, device=device)  # into the tape
        self.held, self.age = torch.full_like(self.cursor, FLAT), torch.zeros_like(self.cursor)

    def reset(self, generator: Generator, start: int | None = None) -> None:
        """Start every episode afresh, at random or at one step of the tape."""
        starts = self._starts(generator)
        self.cursor = starts if start is None else starts.fill_(start)
        self.held, self.age = torch.full_like(starts, FLAT), torch.zeros_like(starts)

    def observe(self) -> Tensor:
        return self.observer(self._row[self.cursor], self.held)

    def step(self, action: Tensor, generator: Generator) -> Transition:
        """An episode that ends is replaced at once."""
        cursor, truncated = self._advance(generator)
        return self._transition(cursor, truncated, *self._take(cursor, action, truncated))

    def run(
        self, decide: Callable[[Tensor], Tensor], steps: int, generator: Generator
    ) -> Transition:
        """Many steps, as [time, episodes]. Trades do not move the market, so all rows are known
        first, and `decide` maps them at once to [rows, action before]: the action to take.
        """
        places = [self._advance(generator) for _ in range(steps)]
        cursor, truncated = map(torch.stack, zip(*places, strict=True))
        options = decide(self._row[cursor].flatten()).unflatten(0, cursor.shape)
        taken = []
        for place, option, ended in zip(cursor, options, truncated, strict=True):
            action = option.gather(1, self.held[:, None]).squeeze(1)
            taken.append(self._take(place, action, ended))
        return self._transition(cursor, truncated, *map(torch.stack, zip(*taken, strict=True)))

    def state_dict(self) -> dict[str, Tensor]:
        return {"cursor": self.cursor, "held": self.held, "age": self.age}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name].to(self.observer.device))

    def _advance(self, generator: Generator) -> tuple[Tensor, Tensor]:
        """Move on in time. Returns where the episodes were, and which of them ended there."""
        cursor, age = self.cursor, self.age + 1
        truncated = self._last.take(cursor) | (age >= self.length)
        # Drawn for all: asking whether any has ended would make the host wait for the device.
        self.cursor = torch.where(truncated, self._starts(generator), cursor + 1)
        self.age = age.masked_fill_(truncated, 0)
        return cursor, truncated

    def _take(
        self, cursor: Tensor, action: Tensor, truncated: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what was held before, the action, and what is held after it."""
        before, kept = self.held, action
        if self._can is not None:
            can_buy, can_sell = self._can[cursor].unbind(-1)
            kept = torch.where(torch.where(action > before, can_buy, can_sell), action, before)
        self.held = kept.masked_fill(truncated, FLAT)
        return before, action, kept

    def _transition(
        self, cursor: Tensor, truncated: Tensor, held: Tensor, action: Tensor, kept: Tensor
    ) -> Transition:
        move, fee, roll, last = self._terms[cursor].unbind(-1)
        position = kept - FLAT
        reward = position * move - fee * sides_traded(position, held - FLAT, roll, last)
        return Transition(self._row[cursor], held, action, reward, truncated, kept)

    def _starts(self, generator: Generator) -> Tensor:
        return torch.empty_like(self.cursor).random_(len(self._row), generator=generator)


def require_prices(panel: Panel) -> None:
    if panel.prices is None:
        raise UserError(not_a_return(panel.target))


def not_a_return(target: str) -> str:
    return (
        f"An agent learns from returns, so it cannot use data.target={target}. "
        "Leave data.target unset; data.features adds a column to what it sees."
    )
