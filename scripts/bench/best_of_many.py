"""What is claimed for the winner of a sweep, with and without real skill among its trials.

Run from the repository's root: python -m scripts.bench.best_of_many [simulated | agents]

`simulated` gives the share of cheap simulated sweeps in which each test claims an edge.
`agents` trains 30 agents briefly on a random walk, and prints what the sweep says of the best.
"""

import argparse
import io
import os
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from tests.support.markets import planted
from tests.support.searches import Claims, of_forecasters, of_strategies, shares
from trainshed.cli.main import run

STRATEGIES = [
    {"trials": 2, "epochs": 1},
    {"trials": 30, "epochs": 1},
    {"trials": 30, "epochs": 20},
    {"trials": 30, "epochs": 5, "days": 120},
    {"trials": 30, "epochs": 5, "skill": 2.0},
    {"trials": 30, "epochs": 5, "skill": 3.0},
    {"trials": 30, "epochs": 5, "skill": 2.0, "skilled": 30},
]
FORECASTERS = [
    {"trials": 30},
    {"trials": 30, "times": 250},
    {"trials": 6, "epochs": 5},
    {"trials": 30, "edge": 0.5},
    {"trials": 30, "edge": 0.5, "skilled": 30},
]
AGENTS = [
    "model=dqn,ppo",
    "lr=1e-4,3e-4,1e-3,3e-3,1e-2",
    "model.width=8,16,32",
    "epochs=4",
    "model.steps_per_epoch=2048",
    "data.costs=0",  # without costs, luck is hardest to tell from skill
]


def simulated():
    print(f"{'':<60}" + "".join(f"{name:>13}" for name in Claims._fields))
    for simulate, cases, table in (
        (of_strategies, 500, STRATEGIES),
        (of_forecasters, 200, FORECASTERS),
    ):
        for settings in table:
            name = ", ".join(f"{key} {value:g}" for key, value in settings.items())
            found = "".join(f"{each:>13.1%}" for each in shares(simulate, cases, **settings))
            print(f"{simulate.__name__[3:] + ': ' + name:<60}{found}", flush=True)


def agents():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_OUTPUTS"] = folder
        planted(0, signal=0, symbols=1).write_parquet(walk := Path(folder, "walk.parquet"))
        here = ["launcher.in_process=true", "mlflow.enabled=false", f"run_dir={folder}/sweep"]
        with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
            code = run(["train", "-m", *AGENTS, f"data.path={walk}", *here])
        assert code == 0, said.getvalue()
        run(["compare", f"{folder}/sweep", "--test"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["simulated", "agents"])
    part = parser.parse_args().part
    for each in (simulated, agents):
        if part in (None, each.__name__):
            each()
