"""Kill one run again and again at random moments, and check that nothing was lost.

    python scripts/soak.py [--kills 50] [--seed 0] [OVERRIDE...]

The run must end with the bits of an uninterrupted one, and appear once in MLflow with each step.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from trainshed.engine import checkpoint_files
from trainshed.runs.directory import RunDir
from trainshed.tracking.client import connect

RUN = [
    "model=tft", "model.width=8", "data.context=8", "hardware=cpu", "hardware.threads=1",
    "epochs=40", "early_stopping.patience=null", "trainer.limit_val_batches=4",
    "checkpoint.every_steps=3", "trainer.log_every_n_steps=1",
]  # fmt: skip
BLOWS = (
    ("kill -9 of the supervisor", signal.SIGKILL, lambda top, tree: [top]),
    ("kill -9 of every process", signal.SIGKILL, lambda top, tree: [*tree, top]),
    ("kill -9 of its children", signal.SIGKILL, lambda top, tree: tree or [top]),
    ("SIGTERM", signal.SIGTERM, lambda top, tree: [top]),
)


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


def start(run: RunDir, overrides: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "trainshed", "train", *RUN, *overrides, f"run_dir={run.path}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def saved_step(run: RunDir) -> int:
    """Raises if last.ckpt is not whole."""
    last = run.checkpoints / checkpoint_files.LAST
    return checkpoint_files.read(last)["trainshed"]["step"] if last.exists() else 0


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def strike(run: RunDir, overrides: list[str], dice: random.Random) -> str:
    """Start the run and kill it: one time in five while it starts up, otherwise as it trains."""
    before, process = saved_step(run), start(run, overrides)
    starting = dice.random() < 0.2
    while not starting and saved_step(run) == before and process.poll() is None:
        time.sleep(0.2)
    time.sleep(dice.uniform(0, 4 if starting else 1))
    require(process.poll() is None, f"the run ended by itself, with code {process.returncode}")
    top = psutil.Process(process.pid)
    tree = top.children(recursive=True)
    name, signum, victims = dice.choice(BLOWS)
    for victim in victims(top, tree):
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(signum)
    process.wait()
    time.sleep(1)
    require(not (left := [p.cmdline() for p in tree if is_alive(p)]), f"{left} outlived {name}")
    require(saved_step(run) >= before, f"{name} lost a checkpoint")
    return name


def compare(run: RunDir, reference: RunDir) -> int:
    for name in (checkpoint_files.LAST, checkpoint_files.BEST):
        ours, theirs = (checkpoint_files.read(r.checkpoints / name) for r in (run, reference))
        torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    require(run.training_log.read_text() == reference.training_log.read_text(), "the logs differ")
    require(run.predictions.read_bytes() == reference.predictions.read_bytes(), "forecasts differ")
    client, steps = connect(), saved_step(run)
    mirrored = client.search_runs([e.experiment_id for e in client.search_experiments()])
    require([each.info.status for each in mirrored] == ["FINISHED"], "not one finished MLflow run")
    history = client.get_metric_history(mirrored[0].info.run_id, "train/loss")
    require(sorted(m.step for m in history) == [*range(1, steps + 1)], "MLflow's steps are off")
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    os.environ["TRAINSHED_OUTPUTS"] = str(folder)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    run, reference = RunDir(folder / "killed"), RunDir(folder / "reference")
    dice, blows = random.Random(options.seed), Counter[str]()

    for kill in range(1, options.kills + 1):
        blows[name := strike(run, options.overrides, dice)] += 1
        print(f"{kill:3}  {name:<26} checkpoint at step {saved_step(run)}", flush=True)
    require(start(run, options.overrides).wait() == 0, f"the last attempt failed; see {run.log}")
    quiet = [*options.overrides, "mlflow.enabled=false"]
    require(start(reference, quiet).wait() == 0, f"the reference failed; see {reference.log}")
    steps = compare(run, reference)
    print(", ".join(f"{count} x {name}" for name, count in blows.items()))
    print(f"Nothing lost in {steps:,} steps: equal bits and logs, each step in MLflow once.")
    print(f"The runs are in {folder}")


if __name__ == "__main__":
    main()
