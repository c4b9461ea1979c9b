"""Stable-Baselines3's DQN. It fills its replay buffer during the warm-up."""

from stable_baselines3 import DQN

from speed.peer import Trial
from speed.peers.market import learn, markets
from speed.sizes import ENVS, EPSILON, REPLAY, ROLLOUT, STEPS_PER_UPDATE, TARGET_EVERY, WIDTH
from speed.stopwatch import Stopwatch


def train(trial: Trial, watch: Stopwatch) -> None:
    agent = DQN(
        "MlpPolicy",
        markets(trial),
        buffer_size=REPLAY,
        learning_starts=REPLAY,
        train_freq=ROLLOUT,
        gradient_steps=ENVS * ROLLOUT // STEPS_PER_UPDATE,
        batch_size=trial.batch,
        target_update_interval=TARGET_EVERY,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs={"net_arch": [WIDTH, WIDTH], "optimizer_kwargs": {"fused": True}},
        device=trial.device,
        seed=0,
    )
    learn(agent, watch)
