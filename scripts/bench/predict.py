"""Time and memory of `trainshed predict --out` on one-minute bars, each in a fresh process.

python scripts/bench/predict.py [--bars 100000 1000000] [--model tft]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from prepare import write_bars


def measure(*words: object) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in MB."""
    command = [sys.executable, "-m", "trainshed", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"trainshed {words[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def bars_file(folder: Path, bars: int) -> Path:
    """Made in another process, since a child's peak of memory starts at its parent's."""
    path = folder / str(bars) / "bars.parquet"
    path.parent.mkdir(exist_ok=True)
    writer = multiprocessing.get_context("spawn").Process(target=write_bars, args=(path, bars, 1))
    writer.start()
    writer.join()
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--model", default="tft")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["TRAINSHED_OUTPUTS"] = Path(name), name
        run, data = folder / "run", bars_file(folder, 3000)
        measure(
            "train", "debug=fast", f"model={options.model}", f"data.path={data}", f"run_dir={run}"
        )
        print(f"{'bars':>10} {'CPU s':>7} {'peak MB':>8}")
        for bars in options.bars:
            out = folder / "forecasts.parquet"
            seconds, peak = measure("predict", run, bars_file(folder, bars), "--out", out)
            print(f"{bars:>10,} {seconds:>7.1f} {peak:>8.0f}", flush=True)


if __name__ == "__main__":
    main()
