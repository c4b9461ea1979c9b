"""Wall time of one sweep with parallel=2, against one single-threaded trial at a time.

python scripts/bench/parallel.py [--trials 4] [--epochs 4] [--model tft]

Each is a whole command on the built-in sample, with its checks, MLflow and the review. Run it on
an idle machine. A short run first fills the data cache and creates the store, for both alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time


def timed(*words: str) -> tuple[float, float]:
    """Wall seconds, and the CPU seconds of all its processes."""
    began = time.monotonic()
    command = [sys.executable, "-m", "trainshed", "train", *words]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"trainshed train {' '.join(words)} failed")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--model", default="tft")
    options = parser.parse_args()
    run = [f"model={options.model}", "hardware=cpu", "launcher=local"]
    # Without early stopping the trials are equally long, and both cores work to the end.
    sweep = ["-m", *run, f"seed=range({options.trials})", f"epochs={options.epochs}"]
    sweep += ["early_stopping.patience=null", "hardware.threads=1"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_OUTPUTS"] = folder
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        timed(*run, "max_steps=1")
        walls = []
        for parallel in (1, 2):
            wall, cpu = timed(*sweep, f"parallel={parallel}")
            walls.append(wall)
            print(f"parallel={parallel}: {wall:.0f} s, {cpu:.0f} CPU s", flush=True)
    trials = f"{options.trials} of `{options.model}`, {options.epochs} epochs"
    print(f"| {trials} | {walls[0]:.0f} s | {walls[1]:.0f} s | {walls[0] / walls[1]:.2f} |")


if __name__ == "__main__":
    main()
