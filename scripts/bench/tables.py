"""Time and memory of preparing a table, and of a whole run, each size in a fresh process.

python scripts/bench/tables.py [--series 1000 3000 10000 30000] [--run-series 720]

Give either option no number to leave that part out.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREPARE = """
import pathlib, sys
from trainshed.workloads.forecasting.table import TableSource
TableSource(TableSource.Config(path=sys.argv[1], target="y")).prepare(pathlib.Path(sys.argv[2]))
"""
TRAIN = """
import sys
import trainshed
trainshed.train(
    "data=table", "data.target=y", "epochs=1", "trainer.limit_train_batches=20", "hardware=cpu",
    "model.width=8", "launcher.in_process=true", {"data.path": sys.argv[1]},
)
"""


def write_table(path: Path, series: int, rows: int, inputs: int) -> None:
    """Daily sales with a weekly pattern, one series after another, in parts of 200 series."""
    import numpy as np
    import polars as pl

    rng, days = np.random.default_rng(0), np.datetime64("2015-01-01") + np.arange(rows)
    with path.open("wb") as file:
        for first in range(0, series, 200):
            names = pl.Series([f"item_{i:05}" for i in range(first, min(first + 200, series))])
            level = rng.uniform(50, 500, (len(names), 1)) * (1 + 0.2 * (np.arange(rows) % 7 == 5))
            y = rng.normal(level, 0.1 * level).ravel()
            columns = {"unique_id": names.gather(np.arange(len(y)) // rows)}
            columns |= {"ds": np.tile(days, len(names)), "y": y}
            columns |= {f"x{i}": rng.normal(100, 20, len(y)) for i in range(inputs)}
            pl.DataFrame(columns).write_csv(file, include_header=not first, float_precision=4)


def measure(code: str, path: Path) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the peak of resident memory in MB."""
    start, outputs = time.perf_counter(), path.parent / "outputs"
    process = subprocess.Popen(
        [sys.executable, "-c", code, path, outputs],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TRAINSHED_OUTPUTS": str(outputs)},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the measured process failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1.024e-3


def show(title: str, code: str, sizes: list[int], rows: int, inputs: int) -> None:
    """One series comes first: it gives the cost that does not depend on the file."""
    print(f"{title}, with {inputs} inputs")
    print(" series  file MB  seconds  CPU s  peak MB  x file  x file above one series")
    libraries = 0.0
    for series in (1, *sizes):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            # In its own process, because a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write_table, args=(path, series, rows, inputs))
            writer.start()
            writer.join()
            size = path.stat().st_size / 1e6
            wall, cpu, peak = measure(code, path)
        libraries = libraries or peak
        ratios = f"{peak / size:7.2f} {(peak - libraries) / size:7.2f}" if series > 1 else ""
        print(f"{series:7,} {size:8,.0f} {wall:8.1f} {cpu:6.1f} {peak:8,.0f} {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="*", default=[1000, 3000, 10_000, 30_000])
    parser.add_argument("--inputs", type=int, default=0, help="columns besides the target")
    parser.add_argument("--run-series", type=int, nargs="*", default=[720], help="for whole runs")
    parser.add_argument("--run-inputs", type=int, default=8)
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    if options.series:
        show("Reading and preparing", PREPARE, options.series, options.rows, options.inputs)
    if options.run_series:
        show("A whole run", TRAIN, options.run_series, options.rows, options.run_inputs)


if __name__ == "__main__":
    main()
