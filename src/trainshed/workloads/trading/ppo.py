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

from trainshed.engine.fused_update import Array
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
        self._actor = Perceptron(self.network.actor, self.fused)
        self._critic = Perceptron(self.network.critic, self.fused)

    def scores(self, observation: Tensor) -> Tensor:
        return self._actor(observation)

    def explore(self, scores: Tensor) -> Tensor:
        """A draw from the softmax of the scores, by the Gumbel-max trick."""
        return (scores - (-self.random(*scores.shape).log()).log()).argmax(1)

    def improve(self, rollout: Transition) -> None:
        config = self.network.config
        seen = self.observer(rollout.row.flatten(), rollout.held.flatten())
        actions = torch.arange(len(POSITIONS), device=seen.device)
        taken, old_policy = (rollout.action.view(-1, 1) == actions).float(), self._log_policy(seen)
        old = (old_policy * taken.T).sum(0)
        advantage, target = self._estimates(rollout, seen)
        columns = seen, taken, old, advantage, ceiling(advantage, config.clip), target
        for left in reversed(range(config.passes)):
            order = torch.randperm(len(seen), generator=self.generator, device=seen.device)
            self.update_on([column.index_select(0, order) for column in columns])
            if config.max_kl or not left:
                kl = (old_policy.exp() * (old_policy - self._log_policy(seen))).sum(0).mean()
                if left and self._too_far(kl):
                    break
        self.note("ppo/kl", kl)
        self.note("ppo/entropy", entropy(old_policy.T).mean())

    def differentiate(self, *batch: Array) -> Array:
        """The critic's squared error, less the clipped gain and the bonus for entropy."""
        xp, config = self.fused.xp, self.network.config
        seen, taken, old, advantage, most, target = batch
        scores, activations = self._actor.forward(seen)
        scores -= xp.amax(scores, 0)
        log_policy = scores - xp.log(xp.exp(scores).sum(0))
        policy = xp.exp(log_policy)
        certainty = (policy * log_policy).sum(0)  # minus the entropy
        gain = xp.exp((log_policy * taken.T).sum(0) - old) * advantage
        # d log p(a) / d score(b) = [a = b] - p(b), and a clipped gain pulls no further.
        to_scores = (policy - taken.T) * (gain * (gain < most))
        to_scores += config.entropy * policy * (log_policy - certainty)
        self._actor.backward(to_scores, activations)

        value, activations = self._critic.forward(seen)
        weighted = config.value_weight * (error := value - target)
        self._critic.backward(weighted + weighted, activations)
        return (weighted * error + config.entropy * certainty - xp.minimum(gain, most)).sum()

    def _log_policy(self, seen: Tensor) -> Tensor:
        """[actions, batch]."""
        return self._actor(seen).T.log_softmax(0)

    def _estimates(self, rollout: Transition, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised advantages, and the critic's targets."""
        config, shape = self.network.config, rollout.reward.shape
        after = self.observer(rollout.row.flatten() + 1, rollout.kept.flatten())
        value, next_value = (self._critic(each).view(shape) for each in (seen, after))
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
