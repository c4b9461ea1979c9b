"""Stable-Baselines3's PPO."""

from stable_baselines3 import PPO
from torch.distributions import Distribution

from speed.peer import Trial
from speed.peers.market import learn, markets
from speed.sizes import PASSES, ROLLOUT, WIDTH
from speed.stopwatch import Stopwatch


def train(trial: Trial, watch: Stopwatch) -> None:
    Distribution.set_default_validate_args(False)  # or every policy is checked for NaN
    agent = PPO(
        "MlpPolicy",
        markets(trial),
        n_steps=ROLLOUT,
        n_epochs=PASSES,
        batch_size=trial.batch,
        policy_kwargs={"net_arch": [WIDTH, WIDTH], "optimizer_kwargs": {"fused": True}},
        device=trial.device,
        seed=0,
    )
    learn(agent, watch)
