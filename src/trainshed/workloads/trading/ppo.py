"""Proximal policy optimisation (Schulman et al., 2017; arXiv:1707.06347), with generalised
advantage estimation (Schulman et al., 2016; arXiv:1506.02438). Departures:
- Advantages are normalised over the rollout, not in each batch, so that micro-batches and ranks
  do not change an update.
- The passes over a rollout stop once the policy has moved by more than `max_kl`.
"""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainshed.engine.update import Outcome
from trainshed.market.backtest.ledger import POSITIONS
from trainshed.workloads.trading.agent import Agent, AgentConfig, mlp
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


def clipped_objective(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def entropy(log_policy: Tensor) -> Tensor:
    return -(log_policy.exp() * log_policy).sum(1)


class PPOTask(AgentTask):
    network: "PPO"

    def explore(self, scores: Tensor) -> Tensor:
        """A draw from the softmax of the scores, by the Gumbel-max trick."""
        return (scores - (-self.random(*scores.shape).log()).log()).argmax(1)

    def improve(self, rollout: Transition) -> list[Outcome | None]:
        network, config = self.network, self.network.config
        seen = self.observer(rollout.row.flatten(), rollout.held.flatten())
        action = rollout.action.view(-1, 1)
        with torch.no_grad():
            old_policy = network.log_policy(seen)
            advantage, target = self._estimates(rollout, seen)

        def loss_of(part: Tensor) -> Tensor:
            observation = seen[part]
            policy = network.log_policy(observation)
            log_ratio = (policy - old_policy[part]).gather(1, action[part]).squeeze(1)
            gain = clipped_objective(log_ratio, advantage[part], config.clip)
            error = (network.value(observation) - target[part]).square()
            return (config.value_weight * error - gain - config.entropy * entropy(policy)).sum()

        outcomes = []
        for _ in range(config.passes):
            outcomes += self.update_on(loss_of, self.random(len(seen)).argsort())
            if (kl := self._divergence(seen, old_policy)) > (config.max_kl or torch.inf):
                break
        self.log_dict({"ppo/kl": kl, "ppo/entropy": entropy(old_policy).mean()})
        return outcomes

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

    @torch.no_grad()
    def _divergence(self, seen: Tensor, old_policy: Tensor) -> float:
        """The mean KL divergence from the old policy; one figure for all ranks, so all stop."""
        kl = (old_policy.exp() * (old_policy - self.network.log_policy(seen))).sum(1).mean()
        return self.job.ranks.sum(kl.item())[0] / self.job.ranks.size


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
