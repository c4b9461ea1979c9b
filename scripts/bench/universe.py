"""A large universe from a file to a backtest: prepared, trained with lightgbm and traded.

python scripts/bench/universe.py [--symbols 3000] [--years 10] [--keep FOLDER] [KEY=VALUE...]

Both commands run as a user's would, with no cache and every default. The bars hold a faint
reversal, so that training has a reason to go on, and a fifth of the symbols list late or end early.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TARGET_SECONDS, TARGET_GB = 600, 8


def write_bars(path: Path, symbols: int, years: int) -> None:
    import numpy as np
    import polars as pl
    from scipy.signal import lfilter

    rng, days = np.random.default_rng(0), 252 * years
    shape = symbols, days
    moods = lfilter([0.06], [1, -0.98], rng.normal(size=shape))
    volatility = rng.uniform(0.01, 0.03, (symbols, 1)) * np.exp(moods)
    own = lfilter([1], [1, 0.03], rng.standard_t(5, shape) * np.sqrt(0.6))
    returns = volatility * own + 0.01 * rng.normal(size=days)
    close = 50 * np.exp(returns.cumsum(axis=1))
    opening = close / np.exp(returns + 0.2 * volatility * rng.normal(size=shape))
    reach = np.exp(0.4 * volatility * np.abs(rng.normal(size=(2, *shape))))
    first, last = rng.integers(0, days // 2, (2, symbols, 1)) * (rng.random((2, symbols, 1)) < 0.1)
    is_listed = (np.arange(days) >= first) & (np.arange(days) < days - last)
    names = pl.Series([f"S{index:04}" for index in range(symbols)])
    columns = {
        "open": opening.round(4),
        "high": (np.maximum(opening, close) * reach[0]).round(4),
        "low": (np.minimum(opening, close) / reach[1]).round(4),
        "close": close.round(4),
        "volume": rng.lognormal(12 + moods, 0.5).astype(np.int64),
    }
    bars = pl.DataFrame(
        {
            "symbol": names.gather(np.arange(symbols).repeat(days)),
            "date": np.tile(np.busday_offset("2012-01-02", np.arange(days)), symbols),
        }
        | {name: values.ravel() for name, values in columns.items()}
    ).filter(is_listed.ravel())
    bars.write_csv(path)
    print(f"{len(bars):,} bars of {symbols:,} symbols, {path.stat().st_size / 1e6:,.0f} MB of CSV")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, *words: str) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak GB of all the command's processes together."""
    start, before, peak = time.perf_counter(), cpu_seconds(), 0
    environment = os.environ | {"TRAINSHED_OUTPUTS": str(folder / "outputs")}
    process = psutil.Popen([sys.executable, "-m", "trainshed", *words], env=environment)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return time.perf_counter() - start, cpu_seconds() - before, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, default=3000)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for train")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        (folder := options.keep or Path(temporary)).mkdir(exist_ok=not options.keep)
        bars, run = folder / "bars.csv", folder / "run"
        # In its own process, so that its memory is given back.
        size = options.symbols, options.years
        writer = multiprocessing.Process(target=write_bars, args=(bars, *size))
        writer.start()
        writer.join()
        commands = {
            "train": ["model=lightgbm", f"data.path={bars}", f"run_dir={run}", *options.overrides],
            "backtest": [str(run), "strategy=long_short"],
        }
        figures = {verb: measure(folder, verb, *words) for verb, words in commands.items()}
    seconds, cpu, peaks = zip(*figures.values(), strict=True)
    figures["both"] = sum(seconds), sum(cpu), max(peaks)
    print(f"\n{'':<10}{'seconds':>9}{'of CPU':>9}{'peak GB':>9}")
    for name, (wall, busy, peak) in figures.items():
        print(f"{name:<10}{wall:>9.0f}{busy:>9.0f}{peak:>9.2f}")
    print(f"{'target':<10}{TARGET_SECONDS:>9}{'':>9}{TARGET_GB:>9.2f}  for 3,000 symbols, 10 years")


if __name__ == "__main__":
    main()
