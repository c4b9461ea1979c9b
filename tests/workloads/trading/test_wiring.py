"""The hand-written updates against the papers' losses, autograd and torch's AdamW."""

import copy
from types import SimpleNamespace

import pytest
import torch

from tests.support.graphs import cuda_graphs_on_a_cpu
from tests.support.markets import planted
from tests.support.networks import shaken
from tests.support.panels import prepared
from trainshed.config.compose import Composer
from trainshed.contract.workload import Job
from trainshed.engine import fused_update
from trainshed.engine.ranks import TorchRanks
from trainshed.hardware.choice import Choice
from trainshed.workloads.trading import by_hand
from trainshed.workloads.trading.dqn import DQN, Experience
from trainshed.workloads.trading.environment import Observer, Transition
from trainshed.workloads.trading.ppo import PPO, PPOTask, ceiling

ROLLOUT = Transition(
    row=torch.tensor([[1], [2], [7]]),
    held=torch.tensor([[1], [2], [1]]),
    action=torch.tensor([[2], [0], [1]]),
    reward=torch.tensor([[1.0], [2], [3]]),
    truncated=torch.tensor([[False], [True], [False]]),
    kept=torch.tensor([[2], [0], [1]]),
)
BATCH, ROWS = 16, 100  # the last batch is short


def observer(row, held):
    return (row + 10.0 * held)[:, None]


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    return prepared(planted(0, days=300, symbols=1), tmp_path_factory.mktemp("panel"))


def task_of(agent, panel, **settings):
    torch.manual_seed(0)
    config = Composer().config(["lr=1e-2", "grad_clip=2", "weight_decay=0.1"])
    hardware = Choice.model_construct(precision="32-true", batch_size=BATCH, micro_batch_size=1)
    sees = Observer(panel, torch.device("cpu"))
    network = agent(agent.Config(**settings), sees.size)
    task = agent.task(Job(None, config, hardware, 1, print, TorchRanks()), network, panel, sees)
    task.trainer = SimpleNamespace(optimizers=task.configure_optimizers()[0], callback_metrics={})
    return task


def ppo_case(task):
    seen, action = torch.randn(ROWS, task.observer.size), torch.randint(3, (ROWS,))
    old, advantage, target = torch.randn(3, ROWS) * 0.5 - torch.tensor([[1.1], [0], [0]])

    def loss(network, rows):
        policy = torch.distributions.Categorical(logits=network(seen[rows]))
        ratio = (policy.log_prob(action[rows]) - old[rows]).exp()
        gain = torch.minimum(ratio * advantage[rows], ratio.clamp(0.8, 1.2) * advantage[rows])
        error = network.critic(seen[rows])[:, 0] - target[rows]
        return 0.7 * error**2 - gain - 0.1 * policy.entropy()

    return [seen, torch.eye(3)[action], old, advantage, ceiling(advantage, 0.2), target], loss


def dqn_case(task):
    seen, action = torch.randn(ROWS, task.observer.size), torch.randint(3, (ROWS,))
    target = torch.randn(ROWS)

    def loss(network, rows):
        return (network(seen[rows]).gather(1, action[rows, None])[:, 0] - target[rows]) ** 2

    return [seen, task._mixes[action], target], loss


@pytest.mark.parametrize("where", ["host", "device", "graph"])
@pytest.mark.parametrize(
    ("agent", "case", "settings"),
    [
        (PPO, ppo_case, {"entropy": 0.1, "value_weight": 0.7, "depth": 3}),
        (DQN, dqn_case, {}),
        (DQN, dqn_case, {"depth": 1, "width": 5}),
    ],
)
def test_fused_updates_equal_plain_pytorch(panel, monkeypatch, where, agent, case, settings):
    """Through a change of the rate, and a batch that is NaN."""
    monkeypatch.setattr(fused_update, "queues_work", lambda _: where != "host")
    monkeypatch.setattr(fused_update, "uses_graphs", lambda _: where == "graph")
    replays = cuda_graphs_on_a_cpu(monkeypatch)
    task = task_of(agent, panel, **settings)
    columns, loss_of = case(task)
    columns[-1][5 * BATCH] = torch.nan
    plain, reference = copy.deepcopy((task.network, task.trainer.optimizers[0]))

    losses, norms = [], []
    for rate in (1e-3, 3e-4):
        for group in (*reference.param_groups, *task.trainer.optimizers[0].param_groups):
            group["lr"] = rate
        with task.fused.open(task.trainer.optimizers[0]):
            torch.testing.assert_close(task.scores(columns[0]), task.network(columns[0]))
            task.update_on(columns)
        for rows in torch.arange(ROWS).split(BATCH):
            reference.zero_grad()
            (loss := loss_of(plain, rows)).mean().backward()
            if (norm := torch.nn.utils.clip_grad_norm_(plain.parameters(), 2)).isfinite():
                reference.step()
                losses, norms = [*losses, loss.detach()], [*norms, norm.item()]

    torch.testing.assert_close(task.network.state_dict(), plain.state_dict(), rtol=0, atol=2e-5)
    states = (each.state_dict()["state"] for each in (task.trainer.optimizers[0], reference))
    torch.testing.assert_close(*states)
    task.flush_stats()
    assert task.updater.stats.means() == pytest.approx(
        {"train/loss": torch.cat(losses).mean().item(), "train/grad_norm": sum(norms) / 12}, 1e-4
    )
    assert (task.state.updates, task.state.skipped) == (12, 2)
    assert len(replays) == (9 if where == "graph" else 0)


@pytest.mark.parametrize("replay", [500, 10**5])
def test_each_row_of_a_dqn_update_is_a_memory_with_its_own_target(panel, replay):
    """Whether more is drawn than is remembered, or less."""
    task = task_of(DQN, panel, replay=replay, steps_per_update=32)
    task._targets = lambda pool: (100 * pool.row + 10 * pool.held + pool.action).float()
    task.update_on = (given := []).append
    task.learn(None)
    seen, mix, target = map(torch.cat, zip(*given, strict=True))
    row, held, action = target.long() // 100, target.long() // 10 % 10, target.long() % 10
    assert len(target) == 2048 // 32 * BATCH and len(target.unique()) > 100
    assert torch.equal(seen, task.observer(row, held))
    assert torch.equal(mix, task._mixes[action])


def test_ppo_values_a_truncated_step_by_the_state_that_it_reached():
    config = PPO.Config(gamma=0.5, gae_lambda=0.5)
    network = SimpleNamespace(config=config)
    task = SimpleNamespace(network=network, observer=observer, _critic=lambda seen: seen)
    seen = observer(ROLLOUT.row.flatten(), ROLLOUT.held.flatten())
    advantage, target = PPOTask._estimates(task, ROLLOUT, seen)
    # The states are worth 11, 22 and 17, and those after them 22, 3 and 18.
    second = 2 + 3 / 2 - 22
    raw = torch.tensor([1 + 22 / 2 - 11 + second / 4, second, 3 + 18 / 2 - 17])
    torch.testing.assert_close(target, raw + torch.tensor([11, 22, 17]))
    torch.testing.assert_close(advantage, (raw - raw.mean()) / raw.std(correction=0))


@pytest.mark.parametrize("rows", [384, 2000])
def test_dqn_regresses_on_the_frozen_price_of_the_online_choice(panel, rows):
    """With fewer memories than the market has states, and with more."""
    task = task_of(DQN, panel)
    assert 384 < task._states < 2000
    shaken(task.network)
    row, held = (
        torch.randint(len(ends := task.environment._row + 1), (rows,)),
        torch.randint(3, (rows,)),
    )
    row, (reward, discount) = ends[row], torch.rand(2, rows)
    with task.fused.open(task.trainer.optimizers[0]):
        targets = task._targets(
            Experience(row - 1, held * 0, held * 0, reward, discount, row, held)
        )
        online, frozen = (each(task.observer(row, held)) for each in (task.network, task.frozen))
    assert not torch.equal(online.argmax(1), frozen.argmax(1))
    torch.testing.assert_close(targets, reward + discount * frozen[range(rows), online.argmax(1)])


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.as_tensor])
@pytest.mark.parametrize(("rows", "inputs"), [(256, 1), (256, 7), (100, 7)])
def test_a_product_in_blocks_equals_the_whole(monkeypatch, convert, rows, inputs):
    monkeypatch.setattr(by_hand, "SMALL", 10**6)
    x, weight = torch.randn(rows, inputs), torch.randn(5, inputs).T
    found = by_hand.product(convert(x), convert(weight))
    torch.testing.assert_close(torch.as_tensor(found), x @ weight)
    out, gradient = torch.empty(inputs, 5), torch.randn(5, rows).T
    by_hand.outer_sum(convert(x), convert(gradient), convert(out))
    torch.testing.assert_close(out, x.T @ gradient, rtol=0, atol=1e-4)
