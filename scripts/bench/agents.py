"""How well the agents learn, beside Stable-Baselines3 on the same environment and step budget.

Run from the repository's root: python -m scripts.bench.agents [--seeds 5] [--epochs 4]

Each seed has its own market. On a planted signal the figure is the net return on the test split,
as a share of the best causal rule's. On a random walk it is the verdict. The peer gets our sizes,
settings, reward scale and choice of the best epoch on validation.
"""

import argparse
import copy
import io
import os
import statistics
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import stable_baselines3 as sb3
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.support.markets import best_rule, planted
from tests.support.training import HERE, result, run
from trainshed.market.backtest.ledger import Ledger
from trainshed.market.backtest.tape import decision_rows, tape_of
from trainshed.market.source import BarsSource
from trainshed.workloads.trading.agent import choices
from trainshed.workloads.trading.dqn import DQN
from trainshed.workloads.trading.environment import Observer
from trainshed.workloads.trading.gym import TradingEnv
from trainshed.workloads.trading.ppo import PPO
from trainshed.workloads.trading.task import reward_scale

LR, BATCH = 3e-4, 64


def ours(model, path, seed, epochs):
    folder = path.with_name(f"{path.stem}-{model}")
    words = [f"model={model}", f"data.path={path}", f"run_dir={folder}", f"seed={seed}"]
    words += [f"epochs={epochs}", f"lr={LR}", f"batch_size={BATCH}", "hardware=cpu"]
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        code = run(["train", *words, *HERE, "hardware.threads=1"])
    assert code == 0, said.getvalue()
    return result(folder)


def peer(model, panel, seed, epochs):
    """Its net return on the test split."""
    config = {"dqn": DQN, "ppo": PPO}[model].Config()
    one = TradingEnv(panel, "train", config.episode_length)
    scale, observer = reward_scale(one.tape), Observer(panel, torch.device("cpu"))

    def another():
        env = TradingEnv(panel, "train", config.episode_length)
        return TransformReward(env, lambda reward: scale * reward)

    build = {"dqn": peer_dqn, "ppo": peer_ppo}[model]
    shared = {"learning_rate": LR, "batch_size": BATCH, "gamma": config.gamma, "max_grad_norm": 1}
    envs, budget = DummyVecEnv([another] * config.envs), epochs * config.steps_per_epoch
    agent, scores = build(envs, config, budget, seed=seed, device="cpu", **shared)

    def net(split):
        tape, rows = tape_of(panel, split), decision_rows(panel, split)
        ledger = Ledger.following(tape, choices(scores, observer, rows))
        return ledger.total(ledger.net)

    candidates = []

    def validate(*_):
        # A rollout's first step, so the updates that close an epoch have been made.
        if agent.num_timesteps % config.steps_per_epoch == config.envs < agent.num_timesteps:
            candidates.append((net("val"), copy.deepcopy(agent.policy.state_dict())))
        return True

    agent.learn(budget, callback=validate)
    candidates.append((net("val"), agent.policy.state_dict()))
    assert len(candidates) == epochs
    agent.policy.load_state_dict(max(candidates, key=lambda each: each[0])[1])
    return net("test")


def peer_ppo(envs, config, _, **shared):
    agent = sb3.PPO(
        "MlpPolicy",
        envs,
        n_steps=config.rollout,
        n_epochs=config.passes,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip,
        ent_coef=config.entropy,
        vf_coef=config.value_weight,
        target_kl=config.max_kl,
        policy_kwargs={"net_arch": [config.width] * config.depth},
        **shared,
    )
    return agent, lambda seen: agent.policy.get_distribution(seen).distribution.logits


def peer_dqn(envs, config, budget, **shared):
    agent = sb3.DQN(
        "MlpPolicy",
        envs,
        buffer_size=config.replay,
        learning_starts=0,
        n_steps=config.n_steps,
        train_freq=config.rollout,
        gradient_steps=config.steps_per_rollout // config.steps_per_update,
        target_update_interval=config.target_every,
        exploration_fraction=config.exploration_steps / budget,
        exploration_final_eps=config.epsilon,
        policy_kwargs={"net_arch": [config.width] * config.depth},
        **shared,
    )
    return agent, agent.q_net


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def study(folder, seed, epochs):
    signal, walk = folder / f"signal{seed}.parquet", folder / f"walk{seed}.parquet"
    planted(seed).write_parquet(signal)
    planted(seed, signal=0).write_parquet(walk)
    panel = BarsSource(BarsSource.Config(path=str(signal))).prepare(folder, write=False)
    rule = best_rule(panel, "test")
    best = rule.total(rule.net)
    for model in ("dqn", "ppo"):
        scored, our_seconds = timed(ours, model, signal, seed, epochs)
        theirs, their_seconds = timed(peer, model, panel, seed, epochs)
        row = {
            "model": model,
            "seed": seed,
            "ours": round(scored["metrics"]["test/net_return"] / best, 3),
            "peer": round(theirs / best, 3),
            "our_cpu_s": round(our_seconds, 1),
            "peer_cpu_s": round(their_seconds, 1),
            "verdict": scored["details"]["outcome"],
            "on_random_walk": ours(model, walk, seed, epochs)["details"]["outcome"],
        }
        print("  ".join(f"{key} {value}" for key, value in row.items()), flush=True)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_OUTPUTS"] = folder
        rows = [r for s in range(options.seeds) for r in study(Path(folder), s, options.epochs)]
    for model in ("dqn", "ppo"):
        own = [row for row in rows if row["model"] == model]
        us, them = (statistics.fmean(row[key] for row in own) for key in ("ours", "peer"))
        print(
            f"{model}: {us:.1%} of the best rule (Stable-Baselines3 {them:.1%}); at least 80% in "
            f"{sum(row['ours'] >= 0.8 for row in own)} of {len(own)} seeds; an edge claimed on "
            f"{sum(row['on_random_walk'] == 'better' for row in own)} random walks"
        )


if __name__ == "__main__":
    main()
