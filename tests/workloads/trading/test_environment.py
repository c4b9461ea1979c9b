import numpy as np
import polars as pl
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformReward

from tests.support.markets import HAND_POSITIONS, by_hand, planted
from tests.support.panels import PRICES, prepared
from trainshed.errors import UserError
from trainshed.market.backtest.ledger import FLAT, Ledger
from trainshed.workloads.trading.environment import Environment, Observer, Transition
from trainshed.workloads.trading.gym import TradingEnv

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    return prepared(planted(0, days=300, symbols=2), tmp_path_factory.mktemp("panel"))


def wander(panel, steps, **sizes):
    generator = torch.Generator().manual_seed(0)
    environment = Environment(panel, "train", Observer(panel, CPU), **sizes)
    environment.reset(generator)
    actions = torch.randint(3, (steps, sizes["episodes"]), generator=generator)
    taken = [environment.step(action, generator) for action in actions]
    return Transition(*map(torch.stack, zip(*taken, strict=True)))


def test_rewards_match_the_case_worked_out_by_hand(tmp_path):
    frame, settings, gross, cost = by_hand()
    env = TradingEnv(prepared(frame, tmp_path, **settings), "test")
    env.reset(options={"start": 0})
    _, rewards, terminated, truncated, _ = zip(
        *(env.step(int(position) + 1) for position in HAND_POSITIONS), strict=True
    )
    np.testing.assert_allclose(rewards, np.subtract(gross, cost), atol=1e-7)
    assert not any(terminated)
    assert truncated == (False,) * 6 + (True,)


def test_summed_rewards_equal_the_net_of_the_backtest(panel):
    env = TradingEnv(panel, "test", episode_length=10**6)
    actions, total = np.random.default_rng(0).integers(3, size=len(env.tape)), 0
    for step, action in enumerate(actions):
        if env.tape.first[step]:
            env.reset(options={"start": step})
        total += env.step(action)[1]
    assert total == pytest.approx(Ledger(env.tape, actions - 1.0).net.sum(), abs=1e-6)


def test_episodes_stay_in_their_series_and_split_and_restart_flat(panel):
    steps = wander(panel, 100, episodes=32, length=20)
    rows, ended = steps.row.numpy(), steps.truncated[:-1]
    assert (panel.time[rows + 1] < panel.boundaries.val).all()
    assert (panel.symbol[rows + 1] == panel.symbol[rows - panel.context + 1]).all()
    assert (steps.row.diff(dim=0)[~ended] == 1).all()
    assert torch.equal(steps.held[1:], steps.action[:-1].masked_fill(ended, FLAT))
    lengths = np.concatenate([np.diff(np.flatnonzero(each), prepend=-1) for each in ended.T])
    assert lengths.min() < lengths.max() == 20


def test_a_whole_rollout_at_once_equals_one_step_after_another(panel):
    def decide(rows):
        return (rows[:, None] // 2 + torch.tensor([0, 2, 1])) % 3

    def start():
        environment = Environment(panel, "train", Observer(panel, CPU), episodes=32, length=7)
        environment.reset(generator := torch.Generator().manual_seed(0))
        return environment, generator

    (slow, generator), steps = start(), []
    for _ in range(30):
        action = decide(slow._row[slow.cursor])[torch.arange(32), slow.held]
        steps.append(slow.step(action, generator))
    fast, generator = start()
    expected = Transition(*map(torch.stack, zip(*steps, strict=True)))
    torch.testing.assert_close(fast.run(decide, 30, generator), expected, rtol=0, atol=0)
    torch.testing.assert_close(fast.state_dict(), slow.state_dict())


@pytest.mark.parametrize("context", [1, 32])
def test_an_observation_is_taken_from_the_window_that_forecasters_see(tmp_path, context):
    panel = prepared(planted(0, days=300, symbols=2), tmp_path, context=context)
    rows, observer = panel.rows("val"), Observer(panel, CPU)
    window = panel.windows(rows)
    parts = window.observed[:, :-1, 0], window.observed[:, -1], window.known[:, context]
    expected = np.concatenate([*parts, np.tile([0, 0, 1], (len(rows), 1))], axis=1)
    seen = observer(torch.tensor(rows), torch.full((len(rows),), 2))
    np.testing.assert_array_equal(seen, expected)
    assert observer.size == expected.shape[1]


def test_changing_the_future_changes_no_observation(tmp_path):
    frame = planted(0, days=300, symbols=1)
    later = pl.when(pl.int_range(pl.len()) > 270).then(1.1).otherwise(1)
    rows, seen = torch.arange(31, 272), []
    for each in (frame, frame.with_columns(pl.col(PRICES) * later)):
        seen.append(Observer(prepared(each, tmp_path), CPU)(rows, torch.ones_like(rows)))
    assert (seen[0] != seen[1]).any(dim=1).nonzero().flatten().tolist() == [len(rows) - 1]


def test_the_view_passes_the_checks_of_gymnasium(panel):
    check_env(TradingEnv(panel), skip_render_check=True)


def test_the_view_ends_an_episode_with_the_state_that_it_reached(panel):
    short, long = TradingEnv(panel, episode_length=1), TradingEnv(panel)
    for env in (short, long):
        env.reset(options={"start": 5})
    np.testing.assert_array_equal(short.step(2)[0], long.step(2)[0])


@pytest.mark.parametrize("action", [-1, 3, 0.5])
def test_the_view_refuses_what_is_no_action(panel, action):
    with pytest.raises(UserError, match="short"):
        TradingEnv(panel).step(action)


def test_the_view_trains_under_stable_baselines(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    planted(0, days=300, symbols=1).write_parquet(path := tmp_path / "bars.parquet")
    env = TradingEnv.from_bars({"path": str(path), "costs": 500}, episode_length=32)
    env = TransformReward(env, lambda reward: 100 * reward)
    agent = sb3.PPO("MlpPolicy", env, 3e-3, n_steps=256, n_epochs=4, gamma=0, seed=0).learn(1024)
    starts = np.stack([env.reset()[0] for _ in range(50)])
    assert (agent.predict(starts, deterministic=True)[0] == FLAT).mean() > 0.9  # at such a cost
