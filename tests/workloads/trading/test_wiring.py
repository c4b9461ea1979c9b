"""How the tasks put their arithmetic together, with networks whose answers are known."""

import math
from types import SimpleNamespace

import pytest
import torch

from trainshed.workloads.trading.dqn import DQNTask, Experience
from trainshed.workloads.trading.environment import Transition
from trainshed.workloads.trading.ppo import PPO, PPOTask

ROLLOUT = Transition(
    row=torch.tensor([[1], [2], [7]]),
    held=torch.tensor([[1], [2], [1]]),
    action=torch.tensor([[2], [0], [1]]),
    reward=torch.tensor([[1.0], [2], [3]]),
    truncated=torch.tensor([[False], [True], [False]]),
)


def observer(row, held):
    return (row + 10.0 * held)[:, None]


def test_ppo_values_a_truncated_step_by_the_state_that_it_reached():
    config = PPO.Config(gamma=0.5, gae_lambda=0.5)
    network = SimpleNamespace(config=config, value=lambda seen: seen[:, 0])
    task = SimpleNamespace(network=network, observer=observer)
    seen = observer(ROLLOUT.row.flatten(), ROLLOUT.held.flatten())
    advantage, target = PPOTask._estimates(task, ROLLOUT, seen)
    # The states are worth 11, 22 and 17, and those after them 22, 3 and 18.
    second = 2 + 3 / 2 - 22
    raw = torch.tensor([1 + 22 / 2 - 11 + second / 4, second, 3 + 18 / 2 - 17])
    torch.testing.assert_close(target, raw + torch.tensor([11, 22, 17]))
    torch.testing.assert_close(advantage, (raw - raw.mean()) / raw.std(correction=0))


def test_ppo_takes_the_entropy_bonus_off_its_loss():
    odds = torch.tensor([0.5, 0.25, 0.25])
    network = SimpleNamespace(
        config=PPO.Config(entropy=0.1, value_weight=0.5, passes=1),
        log_policy=lambda seen: odds.log().expand(len(seen), 3),
        value=lambda seen: torch.zeros(len(seen)),
    )
    task = SimpleNamespace(
        network=network,
        observer=observer,
        random=torch.zeros,
        update_on=lambda loss_of, indices: [loss_of(indices).item()],
        log_dict=lambda values: None,
        _estimates=lambda rollout, seen: (torch.ones(3), torch.full((3,), 2.0)),
        _divergence=lambda seen, old_policy: 0.0,
    )
    each = 0.5 * 2**2 - 1 - 0.1 * 1.5 * math.log(2)  # the critic's error, the gain, the bonus
    assert PPOTask.improve(task, ROLLOUT) == pytest.approx([3 * each])


def test_dqn_regresses_on_the_frozen_price_of_the_online_choice():
    task = SimpleNamespace(
        network=lambda seen: torch.tensor([0.0, 5, 1]).expand(len(seen), 3),
        frozen=lambda seen: torch.tensor([9.0, 2, 7]) + seen,
        observer=observer,
        update_on=lambda loss_of, indices: [loss_of(each).item() for each in indices.split(1)],
    )
    sample = Experience(
        row=torch.tensor([1, 2]),
        held=torch.tensor([1, 1]),
        action=torch.tensor([0, 2]),
        reward=torch.tensor([1.0, 3]),
        discount=torch.tensor([0.5, 0.25]),
        later_row=torch.tensor([2, 4]),
        later_held=torch.tensor([0, 1]),
    )
    targets = 1 + 0.5 * (2 + 2), 3 + 0.25 * (2 + 14)
    assert DQNTask._regress(task, sample) == [(0 - targets[0]) ** 2, (1 - targets[1]) ** 2]
