"""Many episodes on one tape, stepped together as tensors."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from trainshed.market.backtest.ledger import FLAT, sides_traded
from trainshed.market.backtest.tape import decision_rows, tape_of
from trainshed.market.panel import Panel
from trainshed.workloads.trading.observations import Observer


class Transition(NamedTuple):
    """Whatever followed, the state after it is `row + 1` with `action` held."""

    row: Tensor  # the panel's last row seen
    held: Tensor  # the action before
    action: Tensor
    reward: Tensor  # the backtest's net return for this step
    truncated: Tensor  # the episode ended here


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
        self._terms = tape.steps.select("move", "fee", "forced").to_torch().float().to(device)
        self.cursor = torch.zeros(episodes, dtype=torch.long, device=device)  # into the tape
        self.held, self.age = torch.full_like(self.cursor, FLAT), torch.zeros_like(self.cursor)

    def reset(self, generator: Generator, start: int | None = None) -> None:
        """Start every episode afresh, at random or at one step of the tape."""
        self._restart(torch.ones_like(self.cursor, dtype=torch.bool), generator)
        if start is not None:
            self.cursor = torch.full_like(self.cursor, start)

    def observe(self) -> Tensor:
        return self.observer(self._row[self.cursor], self.held)

    def step(self, action: Tensor, generator: Generator) -> Transition:
        """An episode that ends is replaced at once."""
        move, fee, forced = self._terms[self.cursor].unbind(1)
        position = action - FLAT
        reward = position * move - fee * sides_traded(position, self.held - FLAT, forced)
        truncated = self._last[self.cursor] | (self.age >= self.length - 1)
        transition = Transition(self._row[self.cursor], self.held, action, reward, truncated)
        self.cursor, self.held, self.age = self.cursor + 1, action, self.age + 1
        self._restart(truncated, generator)
        return transition

    def state_dict(self) -> dict[str, Tensor]:
        return {"cursor": self.cursor, "held": self.held, "age": self.age}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name].to(self.observer.device))

    def _restart(self, which: Tensor, generator: Generator) -> None:
        # Drawn for all: asking whether any has ended would make the host wait for the device.
        starts = torch.randint(
            len(self._row), which.shape, generator=generator, device=which.device
        )
        self.cursor = torch.where(which, starts, self.cursor)
        self.held, self.age = self.held.masked_fill(which, FLAT), self.age.masked_fill(which, 0)
