"""Time and memory of preparing one-minute bars, cold and cached, each in a fresh process.

python scripts/bench/prepare.py [--bars 1000000 10000000] [--format csv] [--symbols 1]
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
import pathlib, sys, time
import numpy as np
from trainshed.market.source import BarsSource
panel = BarsSource(BarsSource.Config(path=sys.argv[1])).prepare(pathlib.Path(sys.argv[2]))
batches = np.random.default_rng(0).choice(panel.rows("train"), (200, 256))
panel.windows(batches[0])
start = time.process_time()
for rows in batches:
    panel.windows(rows)
print((time.process_time() - start) / len(batches) * 1000)
"""


def write_bars(path: Path, bars: int, symbols: int) -> None:
    import numpy as np
    import polars as pl

    rng, each = np.random.default_rng(0), bars // symbols
    close = 100 * np.exp(rng.normal(0, 2e-4, (symbols, each)).cumsum(axis=1)).ravel()
    opening = close * np.exp(rng.normal(0, 2e-4, close.size))
    minutes = np.datetime64("2000-01-03", "ms") + np.arange(each) * np.timedelta64(1, "m")
    frame = pl.DataFrame(
        {
            "symbol": pl.Series([f"S{index}" for index in range(symbols)]).gather(
                np.arange(symbols).repeat(each)
            ),
            "time": np.tile(minutes, symbols),
            "open": opening.round(4),
            "high": (np.maximum(opening, close) + 0.01).round(4),
            "low": (np.minimum(opening, close) - 0.01).round(4),
            "close": close.round(4),
            "volume": rng.integers(1, 1000, close.size),
        }
    )
    if path.suffix == ".csv":
        frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
    else:
        frame.write_parquet(path)


def measure(path: Path, cache: Path) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", PREPARE, path, cache], stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    if status or not process.stdout:
        sys.exit("preparing failed")
    return (
        f"{wall:5.1f} s ({usage.ru_utime + usage.ru_stime:5.1f} s of CPU), "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, "
        f"{float(process.stdout.read()):.2f} ms for 256 windows"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--symbols", type=int, default=1)
    options = parser.parse_args()
    for bars in options.bars:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"bars.{options.format}")
            # In its own process, because a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write_bars, args=(path, bars, options.symbols))
            writer.start()
            writer.join()
            for start in ("cold", "cached"):
                print(f"{bars:>11,} bars, {start:6} {measure(path, Path(folder, 'cache'))}")


if __name__ == "__main__":
    main()
