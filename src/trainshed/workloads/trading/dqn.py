"""Deep Q-learning (Mnih et al., 2015) with double targets (van Hasselt et al., 2016;
arXiv:1509.06461), a duelling head (Wang et al., 2016; arXiv:1511.06581) and n-step returns.
Departures:
- The targets for all of a rollout's updates are computed in one batch, before the first of them.
- The loss is the squared error. Huber's would discount the rare large loss, which a trader pays.
"""

import copy
import math
from typing import Any, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainshed.engine.update import Outcome
from trainshed.market.backtest.ledger import POSITIONS
from trainshed.workloads.trading.agent import Agent, AgentConfig, mlp
from trainshed.workloads.trading.environment import Transition
from trainshed.workloads.trading.task import AgentTask

_SAMPLES_AT_ONCE = 65_536  # bounds the memory for observations, whatever the settings


class Experience(NamedTuple):
    """A state is a row of the panel and the action held; the observer does the rest."""

    row: Tensor
    held: Tensor
    action: Tensor
    reward: Tensor  # discounted, over up to n steps
    discount: Tensor  # of the state after them
    later_row: Tensor
    later_held: Tensor


def n_step(rollout: Transition, n: int, gamma: float) -> Experience:
    """All [time, envs]. A sum ends early at a truncation or at the rollout's end, and the state
    that it had reached then stands in for the rest.
    """
    reward, later_held = rollout.reward.clone(), rollout.action.clone()
    steps, goes_on = torch.ones_like(rollout.row), torch.ones_like(rollout.truncated)
    for k in range(1, min(n, len(reward))):
        goes_on = goes_on[:-1] & ~rollout.truncated[k - 1 : -1]
        reward[:-k] += goes_on * gamma**k * rollout.reward[k:]
        later_held[:-k] = torch.where(goes_on, rollout.action[k:], later_held[:-k])
        steps[:-k] += goes_on
    row, held, action = rollout[:3]
    return Experience(row, held, action, reward, gamma**steps, row + steps, later_held)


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
        places = torch.randint(len(self), (count,), generator=generator, device=generator.device)
        return Experience(*(column[places] for column in self.columns))


class DQNTask(AgentTask):
    network: "DQN"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.frozen = copy.deepcopy(self.network).requires_grad_(False)
        self.replay = Replay(self.network.config.replay)

    @property
    def epsilon(self) -> float:
        config = self.network.config
        left = max(0.0, 1 - self.steps_taken / config.exploration_steps)
        return config.epsilon + (1 - config.epsilon) * left

    def explore(self, scores: Tensor) -> Tensor:
        at_random = self.random(len(scores), 1) < self.epsilon
        return torch.where(at_random, self.random(*scores.shape), scores).argmax(1)

    def improve(self, rollout: Transition) -> list[Outcome | None]:
        config, batch = self.network.config, self.job.hardware.batch_size
        self.replay.add(n_step(rollout, config.n_steps, config.gamma))
        if self.steps_taken % config.target_every < config.steps_per_rollout:
            self.frozen.load_state_dict(self.network.state_dict())
        updates, outcomes = math.ceil(config.steps_per_rollout / config.steps_per_update), []
        for done in range(0, updates, at_once := max(1, _SAMPLES_AT_ONCE // batch)):
            count = min(at_once, updates - done) * batch
            outcomes += self._regress(self.replay.sample(count, self.generator))
        self.log("dqn/epsilon", self.epsilon)
        return outcomes

    def _regress(self, sample: Experience) -> list[Outcome | None]:
        seen, action = self.observer(sample.row, sample.held), sample.action[:, None]
        with torch.no_grad():
            later = self.observer(sample.later_row, sample.later_held)
            online, frozen = self.network(later), self.frozen(later)
            target = double_target(sample.reward, sample.discount, online, frozen)

        def loss_of(part: Tensor) -> Tensor:
            value = self.network(seen[part]).gather(1, action[part]).squeeze(1)
            return (value - target[part]).square().sum()

        return self.update_on(loss_of, torch.arange(len(seen), device=seen.device))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["replay"] = {"added": self.replay.added, "columns": self.replay.columns}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.replay.added = checkpoint["replay"]["added"]
        self.replay.columns = [each.to(self.job.device) for each in checkpoint["replay"]["columns"]]


class DQN(Agent):
    """Q is the state's value plus each action's advantage over the mean action."""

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
        value, advantage = self.layers(observation).float().split([1, len(POSITIONS)], 1)
        return value + advantage - advantage.mean(1, keepdim=True)
