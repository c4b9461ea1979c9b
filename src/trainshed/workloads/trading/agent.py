"""What every agent is: a network that scores the three positions, and a task that trains it."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.config.validation import refuse
from trainshed.errors import RunError
from trainshed.market.backtest.ledger import POSITIONS
from trainshed.tables.arrays import Ints
from trainshed.workloads.trading.environment import Observer, not_a_return

_ROWS_AT_ONCE = 1024


class AgentConfig(Settings):
    width: PositiveInt = 64
    depth: PositiveInt = 2
    gamma: float = Field(0.9, ge=0, lt=1)
    envs: int = Field(64, ge=1, le=65_536)
    rollout: int = Field(32, ge=1, le=65_536)
    episode_length: PositiveInt = 256
    steps_per_epoch: int = Field(16_384, ge=1, le=100_000_000)

    @property
    def steps_per_rollout(self) -> int:
        return self.envs * self.rollout


class Agent(nn.Module):
    """`forward` maps observations [batch, inputs] to scores [batch, 3]; the highest is taken."""

    workload: ClassVar[str] = "trainshed.workloads.trading.workload.Trading"
    Config: ClassVar[type[AgentConfig]]
    task: ClassVar[type[Any]]  # its subclass of `AgentTask`

    def __init__(self, config: AgentConfig, inputs: int) -> None:
        super().__init__()
        self.config, self.inputs = config, inputs

    @staticmethod
    def check(run: RunConfig) -> None:
        """Refuse what no agent can do, before any data is read."""
        problems = []
        if run.refit:
            problems.append(
                "refit=true is for forecasters: an agent's epochs differ too much to keep the "
                "last one unchecked. To train on newer data, move the dates in data.split."
            )
        if run.optimizer and run.optimizer.name != "adamw":
            problems.append(
                f"optimizer={run.optimizer.name} is not for the agents, whose many small updates "
                "are written for AdamW. Use optimizer=adamw, or leave it out."
            )
        if (target := run.data.settings.get("target", "return")) != "return":
            problems.append(not_a_return(target))
        refuse(problems)


def mlp(
    inputs: int, config: AgentConfig, outputs: int, activation: type[nn.Tanh | nn.ReLU]
) -> nn.Sequential:
    """Its outputs start near zero, so that no position is favoured by chance."""
    layers: list[nn.Module] = []
    for size in [inputs] + [config.width] * (config.depth - 1):
        layers += [nn.Linear(size, config.width), activation()]
    head = nn.Linear(config.width, outputs)
    nn.init.orthogonal_(head.weight, gain=0.01)
    nn.init.zeros_(head.bias)
    return nn.Sequential(*layers, head)


@torch.no_grad()
def scores_of(policy: Callable[[Tensor], Tensor], observer: Observer, rows: Tensor) -> Tensor:
    """[rows, action before, action]: the scores from each position that could be held."""
    count, parts = len(POSITIONS), []
    for part in rows.split(_ROWS_AT_ONCE):
        held = torch.arange(count, device=rows.device).repeat(len(part))
        with torch.autocast(rows.device.type, enabled=False):  # as the saved model decides
            parts.append(policy(observer(part[:, None].expand(-1, count).flatten(), held)))
    return torch.cat(parts).view(-1, count, count)


def choices(policy: Callable[[Tensor], Tensor], observer: Observer, rows: Ints) -> Ints:
    """[rows, action before]: the best action.

    Trades do not move the market, so all of time is one batch and `follow` picks the path.
    """
    scores = scores_of(policy, observer, torch.tensor(rows, device=observer.device))
    if not scores.isfinite().all():
        raise RunError("The agent's scores are NaN or infinite. Train it with a lower lr.")
    return scores.argmax(2).cpu().numpy()
