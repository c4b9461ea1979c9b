"""The arithmetic of DQN and PPO, on cases with known answers."""

import math

import pytest
import torch

from trainshed.workloads.trading.dqn import DQN, Experience, Replay, double_target, n_step
from trainshed.workloads.trading.environment import Transition
from trainshed.workloads.trading.ppo import advantages, ceiling, entropy


def column(*values):
    return torch.tensor(values)[:, None]


def test_advantages_by_hand():
    """The second step is truncated: it is worth its own next state, 8, and not the 4 after it."""
    found = advantages(
        reward=column(1.0, 2, 3),
        value=column(1.0, 2, 4),
        next_value=column(2.0, 8, 6),
        truncated=column(False, True, False),
        gamma=0.5,
        lam=0.5,
    )
    assert found.flatten().tolist() == [1 + 0.25 * 4, 4, 2]


@pytest.mark.parametrize("lam", [0, 0.8, 1])
def test_the_true_value_leaves_no_advantage_whatever_is_truncated(lam):
    truncated = torch.rand(9, 4, generator=torch.Generator().manual_seed(0)) < 0.3
    worth = torch.full((9, 4), 1 / (1 - 0.75))
    assert not advantages(torch.ones(9, 4), worth, worth, truncated, 0.75, lam).any()


def test_advantages_with_lambda_one_are_discounted_returns_less_the_value():
    reward, value = torch.randn(2, 7, 1, generator=torch.Generator().manual_seed(0))
    found = advantages(reward[:6], value[:6], value[1:], torch.zeros(6, 1).bool(), 0.9, 1)
    total = sum(0.9**t * reward[t] for t in range(6)) + 0.9**6 * value[6]
    torch.testing.assert_close(found[0], total - value[0])


def test_clipping_removes_the_gain_from_going_far_but_never_the_loss():
    log_ratio = torch.tensor([2.0, 2, 0.5, 0.5]).log().requires_grad_()
    advantage = torch.tensor([1.0, -1, 1, -1])
    gain = torch.minimum(log_ratio.exp() * advantage, ceiling(advantage, 0.2))
    gain.sum().backward()
    assert gain.tolist() == pytest.approx([1.2, -2, 0.5, -0.8])
    assert log_ratio.grad.tolist() == pytest.approx([0, -2, 0.5, 0])


def test_an_undecided_policy_has_the_entropy_of_three_choices():
    assert entropy(torch.zeros(1, 3).log_softmax(1)).item() == pytest.approx(math.log(3))


ROLLOUT = Transition(
    row=column(10, 11, 12, 13, 50, 51),
    held=column(1, 0, 1, 2, 1, 1),
    action=column(0, 1, 2, 0, 1, 2),
    reward=column(1.0, 2, 4, 8, 16, 32),
    truncated=column(False, False, False, True, False, False),
    kept=column(0, 1, 2, 0, 1, 2),
)


def test_three_step_returns_stop_at_a_truncation_and_bootstrap_there():
    found = Experience(*(each.flatten().tolist() for each in n_step(ROLLOUT, 3, 0.5)))
    assert found.reward == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8, 16 + 16, 32]
    assert found.discount == [0.125, 0.125, 0.25, 0.5, 0.25, 0.5]
    assert found.later_row == [13, 14, 14, 14, 52, 52]
    assert found.later_held == [2, 0, 0, 0, 2, 2]


@pytest.mark.parametrize("n", [1, 2, 50])
def test_any_number_of_steps_agrees_on_the_value_of_a_constant_reward(n):
    found = n_step(ROLLOUT._replace(reward=torch.ones(6, 1)), n, 0.75)
    assert (found.reward + found.discount * 4 == 4).all()
    assert (found.later_row - found.row).max() == min(n, 4)


def test_the_online_network_picks_and_the_target_network_prices():
    online, frozen = torch.tensor([[0.0, 5, 1]]), torch.tensor([[9.0, 2, 7]])
    assert double_target(torch.ones(1), torch.tensor([0.5]), online, frozen).tolist() == [2]


def test_the_mean_action_is_worth_the_value_of_the_state():
    network, seen = DQN(DQN.Config(), 5), torch.randn(4, 5)
    torch.testing.assert_close(network(seen).mean(1), network.layers(seen)[:, 0])


@pytest.mark.parametrize(
    ("capacity", "kept"),
    [(4, {112, 113, 150, 151}), (8, {50, 51, 110, 111, 112, 113, 150, 151}), (99, None)],
)
def test_the_replay_keeps_the_newest_and_samples_only_what_it_holds(capacity, kept):
    replay = Replay(capacity)
    for shift in (0, 100):
        replay.add(n_step(ROLLOUT._replace(row=ROLLOUT.row + shift), 1, 0.5))
    sample = replay.sample(500, torch.Generator().manual_seed(0))
    every = {row + shift for row in ROLLOUT.row.flatten().tolist() for shift in (0, 100)}
    assert set(sample.row.tolist()) == (kept or every)
    assert torch.equal(sample.later_row, sample.row + 1)
    assert all(each.shape == (capacity,) for each in replay.columns)  # no window is stored
