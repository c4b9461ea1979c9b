"""Deep Q-learning (Mnih et al., 2015) with double targets (van Hasselt et al., 2016;
arXiv:1509.06461), a duelling head (Wang et al., 2016; arXiv:1511.06581) and n-step returns.
Departures:
- The targets for all of a rollout's updates are computed before the first of them.
- The loss is the squared error. Huber's would discount the rare large loss, which a trader pays.
"""

import copy
import math
from typing import Any, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainshed.engine.fused_update import Array
from trainshed.market.backtest.ledger import POSITIONS
from trainshed.market.backtest.tape import decision_rows
from trainshed.workloads.trading.agent import Agent, AgentConfig, mlp
from trainshed.workloads.trading.by_hand import Perceptron
from trainshed.workloads.trading.environment import Transition
from trainshed.workloads.trading.task import AgentTask

_SAMPLES_AT_ONCE = 4096  # their observations stay in the cache


class Experience(NamedTuple):
    """A state is a row of the panel and the action held; the observer does the rest."""

    row: Tensor
    held: Tensor
    action: Tensor
    reward: Tensor  # discounted, over up to n steps
    discount: Tensor  # of the state after them
    later_row: Tensor
    later_held: Tensor

    def take(self, places: Tensor) -> "Experience":
        return Experience(*(column.index_select(0, places) for column in self))


def n_step(rollout: Transition, n: int, gamma: float) -> Experience:
    """All [time, envs]. A sum ends early at a truncation or at the rollout's end, and the state
    that it had reached then stands in for the rest.
    """
    reward, later_held = rollout.reward.clone(), rollout.kept.clone()
    steps, goes_on = torch.ones_like(rollout.row), torch.ones_like(rollout.truncated)
    for k in range(1, min(n, len(reward))):
        goes_on = goes_on[:-1] & ~rollout.truncated[k - 1 : -1]
        reward[:-k] += goes_on * gamma**k * rollout.reward[k:]
        later_held[:-k] = torch.where(goes_on, rollout.kept[k:], later_held[:-k])
        steps[:-k] += goes_on
    row, held, action = rollout[:3]
    return Experience(row, held, action, reward, gamma**steps, row + steps, later_held)


def duel(outputs: Tensor) -> Tensor:
    """Q is the state's value, in column 0, plus each action's advantage over the mean action."""
    value, advantage = outputs.split([1, len(POSITIONS)], 1)
    return value + advantage - advantage.mean(1, keepdim=True)


def double_target(reward: Tensor, discount: Tensor, online: Tensor, frozen: Tensor) -> Tensor:
    """One network picks the later action and the other prices it, so noise is not maximised."""
    return reward + discount * frozen.gather(1, online.argmax(1, keepdim=True)).squeeze(1)


class Replay:
    """The newest `capacity` experiences, in a ring."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.added, self.columns = capacity, 0, list[Tensor]()

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, experience: Experience) -> None:
        new = [column.flatten()[-self.capacity :] for column in experience]
        self.columns = self.columns or [column.new_zeros(self.capacity) for column in new]
        places = (self.added + torch.arange(len(new[0]), device=new[0].device)) % self.capacity
        for column, values in zip(self.columns, new, strict=True):
            column[places] = values
        self.added += len(places)

    def sample(self, count: int, generator: torch.Generator) -> Experience:
        return Experience(*self.columns).take(_draw(len(self), count, generator))

    def whole(self) -> Experience:
        return Experience(*(column[: len(self)] for column in self.columns))


def _draw(among: int, count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(among, (count,), generator=generator, device=generator.device)


class DQNTask(AgentTask):
    network: "DQN"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.frozen = copy.deepcopy(self.network).requires_grad_(False)
        self.replay = Replay(self.network.config.replay)
        self._layers = Perceptron(self.network.layers, self.fused)
        last_row = int(decision_rows(self.panel, "train").max()) + 1  # that a step can lead to
        self._states = (last_row + 1) * len(POSITIONS)
        # Row a: how the value and the advantages add up to Q(a).
        self._mixes = duel(torch.eye(1 + len(POSITIONS), device=self.job.device)).T.contiguous()

    @property
    def epsilon(self) -> float:
        config = self.network.config
        left = max(0.0, 1 - self.steps_taken / config.exploration_steps)
        return config.epsilon + (1 - config.epsilon) * left

    def explore(self, scores: Tensor) -> Tensor:
        at_random = self.random(len(scores), 1) < self.epsilon
        return torch.where(at_random, self.random(*scores.shape), scores).argmax(1)

    def improve(self, rollout: Transition) -> None:
        config, batch = self.network.config, self.job.hardware.batch_size
        self.replay.add(n_step(rollout, config.n_steps, config.gamma))
        if self.steps_taken % config.target_every < config.steps_per_rollout:
            self.frozen.load_state_dict(self.network.state_dict())
        count = batch * math.ceil(config.steps_per_rollout / config.steps_per_update)
        # Where more is drawn than is remembered, each memory's target is computed only once.
        repeats = count > len(self.replay)
        pool = self.replay.whole() if repeats else self.replay.sample(count, self.generator)
        targets, at_once = self._targets(pool), batch * max(1, _SAMPLES_AT_ONCE // batch)
        for start in range(0, count, at_once):
            places = torch.arange(start, min(start + at_once, count), device=targets.device)
            places = _draw(len(targets), len(places), self.generator) if repeats else places
            row, held, action, target = (x.index_select(0, places) for x in (*pool[:3], targets))
            self.update_on([self.observer(row, held), self._mixes.index_select(0, action), target])
        self.note("dqn/epsilon", self.epsilon)

    def _targets(self, pool: Experience) -> Tensor:
        row, held, count = pool.later_row, pool.later_held, len(POSITIONS)
        if len(row) > self._states:  # a short market has fewer states than memories
            states = torch.arange(self._states, device=row.device)
            tables = self._values(states // count, states % count)
            online, frozen = (each.index_select(0, row * count + held) for each in tables)
        else:
            online, frozen = self._values(row, held)
        return double_target(pool.reward, pool.discount, online, frozen)

    def _values(self, row: Tensor, held: Tensor) -> list[Tensor]:
        """Q by the online network, and by the frozen one."""
        networks, parts = (self._layers, self._layers.with_weights_of(self.frozen.layers)), []
        for seen in map(self.observer, row.split(_SAMPLES_AT_ONCE), held.split(_SAMPLES_AT_ONCE)):
            parts.append([each(seen) @ self._mixes.T for each in networks])
        return list(map(torch.cat, zip(*parts, strict=True)))

    def differentiate(self, *batch: Array) -> Array:
        """The squared error of Q for the action taken."""
        seen, mix, target = batch
        outputs, activations = self._layers.forward(seen)
        mix = mix.T
        error = (outputs * mix).sum(0) - target
        self._layers.backward((error + error) * mix, activations)
        return error @ error

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["replay"] = {"added": self.replay.added, "columns": self.replay.columns}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.replay.added = checkpoint["replay"]["added"]
        self.replay.columns = [each.to(self.job.device) for each in checkpoint["replay"]["columns"]]


class DQN(Agent):
    """One network with a duelling head."""

    class Config(AgentConfig):
        n_steps: PositiveInt = 3
        replay: int = Field(100_000, ge=1, le=20_000_000)
        steps_per_update: PositiveInt = 16
        target_every: PositiveInt = 8192
        epsilon: float = Field(0.05, ge=0, le=1)
        exploration_steps: PositiveInt = 32_768

    config: Config
    task = DQNTask

    def __init__(self, config: Config, inputs: int) -> None:
        super().__init__(config, inputs)
        self.layers = mlp(inputs, config, 1 + len(POSITIONS), nn.ReLU)

    def forward(self, observation: Tensor) -> Tensor:
        return duel(self.layers(observation).float())
