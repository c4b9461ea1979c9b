"""Proximal policy optimisation (Schulman et al., 2017; arXiv:1707.06347), with generalised
advantage estimation (Schulman et al., 2016; arXiv:1506.02438). Departures:
- Advantages are normalised over the rollout, not in each batch, so that ranks do not change an
  update.
- The passes over a rollout stop once the policy has moved by more than `max_kl`.
"""

from typing import Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainshed.market.backtest.ledger import POSITIONS
from trainshed.workloads.trading.agent import Agent, AgentConfig, mlp
from trainshed.workloads.trading.by_hand import Perceptron
from trainshed.workloads.trading.environment import Transition
from trainshed.workloads.trading.task import AgentTask


def advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, truncated: Tensor, gamma: float, lam: float
) -> Tensor:
    """All [time, envs]. A truncated step is worth its next state, but looks no further."""
    result = reward + gamma * next_value - value
    carry = gamma * lam * ~truncated
    for t in reversed(range(len(result) - 1)):
        result[t] += carry[t] * result[t + 1]
    return result


def ceiling(advantage: Tensor, clip: float) -> Tensor:
    """The clipped objective is min(ratio * advantage, this), for either sign of the advantage."""
    return advantage + clip * advantage.abs()


def entropy(log_policy: Tensor) -> Tensor:
    return -(log_policy.exp() * log_policy).sum(1)


class PPOTask(AgentTask):
    network: "PPO"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._actor = Perceptron(self.network.actor, self.burst)
        self._critic = Perceptron(self.network.critic, self.burst)

    def explore(self, scores: Tensor) -> Tensor:
        """A draw from the softmax of the scores, by the Gumbel-max trick."""
        return (scores - (-self.random(*scores.shape).log()).log()).argmax(1)

    @torch.no_grad()
    def improve(self, rollout: Transition) -> None:
        network, config = self.network, self.network.config
        seen = self.observer(rollout.row.flatten(), rollout.held.flatten())
        action, old_policy = rollout.action.flatten(), network.log_policy(seen)
        old = old_policy.gather(1, action[:, None]).squeeze(1)
        advantage, target = self._estimates(rollout, seen)
        columns = seen, action, old, advantage, ceiling(advantage, config.clip), target
        for left in reversed(range(config.passes)):
            order = self.random(len(seen)).argsort()
            self.update_on([column.index_select(0, order) for column in columns])
            if config.max_kl or not left:
                kl = (old_policy.exp() * (old_policy - network.log_policy(seen))).sum(1).mean()
                if left and self._too_far(kl):
                    break
        self.note("ppo/kl", kl)
        self.note("ppo/entropy", entropy(old_policy).mean())

    def differentiate(self, *batch: Tensor) -> Tensor:
        """The critic's squared error, less the clipped gain and the bonus for entropy."""
        config, (seen, action, old, advantage, most, target) = self.network.config, batch
        scores, activations = self._actor.forward(seen)
        log_policy, action = scores.log_softmax(0), action[None]
        policy = log_policy.exp()
        certainty = (policy * log_policy).sum(0)  # minus the entropy
        gain = log_policy.gather(0, action).sub_(old).exp_().mul_(advantage)
        # d log p(a) / d score(b) = [a = b] - p(b), and a clipped gain pulls no further.
        pull = gain * (gain < most)
        to_scores = torch.add(pull, log_policy - certainty, alpha=config.entropy).mul_(policy)
        self._actor.backward(to_scores.scatter_add_(0, action, -pull), activations)

        value, activations = self._critic.forward(seen)
        error = value.sub_(target)
        self._critic.backward(error * (2 * config.value_weight), activations)
        loss = torch.addcmul(-gain.minimum(most), error, error, value=config.value_weight)
        return loss.add_(certainty, alpha=config.entropy).sum()

    def _estimates(self, rollout: Transition, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised advantages, and the critic's targets."""
        config, shape = self.network.config, rollout.reward.shape
        after = self.observer(rollout.row.flatten() + 1, rollout.action.flatten())
        value, next_value = (self.network.value(each).view(shape) for each in (seen, after))
        raw = advantages(
            rollout.reward, value, next_value, rollout.truncated, config.gamma, config.gae_lambda
        )
        normalised = (raw - raw.mean()) / (raw.std(correction=0) + 1e-8)
        return normalised.flatten(), (raw + value).flatten()

    def _too_far(self, kl: Tensor) -> bool:
        """One answer for all ranks, so that all stop."""
        ranks = self.job.ranks
        return ranks.sum(kl.item())[0] / ranks.size > (self.network.config.max_kl or torch.inf)


class PPO(Agent):
    """An actor and a critic that share no weights."""

    class Config(AgentConfig):
        passes: PositiveInt = 4
        clip: PositiveFloat = 0.2
        gae_lambda: float = Field(0.8, ge=0, le=1)
        entropy: float = Field(0.01, ge=0)
        value_weight: PositiveFloat = 0.5
        max_kl: PositiveFloat | None = 0.03

    config: Config
    task = PPOTask

    def __init__(self, config: Config, inputs: int) -> None:
        super().__init__(config, inputs)
        self.actor = mlp(inputs, config, len(POSITIONS), nn.Tanh)
        self.critic = mlp(inputs, config, 1, nn.Tanh)

    def forward(self, observation: Tensor) -> Tensor:
        return self.actor(observation)

    def log_policy(self, observation: Tensor) -> Tensor:
        return self.actor(observation).float().log_softmax(1)

    def value(self, observation: Tensor) -> Tensor:
        return self.critic(observation).float().squeeze(1)
