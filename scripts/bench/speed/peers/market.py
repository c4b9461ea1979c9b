"""gym-anytrading's market on our bars, and the timing of a Stable-Baselines3 agent in it."""

import sys
from typing import Any

from gym_anytrading.envs import StocksEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from speed.peer import Trial
from speed.sizes import ENVS, FEATURES, ROLLOUT, WINDOW
from speed.stopwatch import Stopwatch


def markets(trial: Trial) -> DummyVecEnv:
    table = trial.frame()
    arrays = trial.frame("bars")["close"].to_numpy("float32"), table[FEATURES].to_numpy().copy("C")

    class Market(StocksEnv):
        def _process_data(self) -> Any:
            return arrays

    return DummyVecEnv([lambda: Market(table, WINDOW, (WINDOW, len(table))) for _ in range(ENVS)])


def learn(agent: BaseAlgorithm, watch: Stopwatch) -> None:
    """A step of the watch is a rollout and the updates that follow it."""

    class Timing(BaseCallback):
        def _on_rollout_start(self) -> None:
            if agent.num_timesteps:
                watch.tick(ENVS * ROLLOUT)

        def _on_step(self) -> bool:
            return not watch.done

    watch.begin()
    agent.learn(sys.maxsize, Timing(), log_interval=None)
