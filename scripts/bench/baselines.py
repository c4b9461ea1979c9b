"""CPU seconds of the baselines, new and cached, and of scoring, on generated bars.

Run from the repository's root: OMP_NUM_THREADS=1 python -m scripts.bench.baselines
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from tests.support.contests import days
from tests.support.panels import hours, prepared, random_bars
from trainshed.workloads.forecasting.baselines.suite import baselines, forecast_rows
from trainshed.workloads.forecasting.forecasts import Forecasts
from trainshed.workloads.forecasting.results import split_times
from trainshed.workloads.forecasting.sections import of_test
from trainshed.workloads.forecasting.verdict import ForecastComparison


def cases():
    stocks = pl.concat(random_bars(days(1250), f"S{seed:02}", seed) for seed in range(88))
    yield "88 daily series, horizon 5", stocks, 5
    yield "88 daily series, horizon 96", stocks, 96
    minutes = random_bars(hours(2000, 0, 24, every="1m"), volatility=0.0003)
    yield "one series of minutes, horizon 5", minutes, 5


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def score(panel, theirs):
    """EWMA stands in for the model."""
    rows = panel.rows("test")
    symbols = pl.Series("symbol", panel.symbols).gather(panel.symbol[rows])
    origins = pl.DataFrame([symbols, panel.stamps(rows)])
    scored = np.searchsorted(forecast_rows(panel), rows)
    quantiles = {name: each[scored] for name, each in theirs.test.items()}
    forecasts = Forecasts(origins, panel.actual(rows), quantiles["ewma"], quantiles)
    test = ForecastComparison("model", panel.target, forecasts, theirs.validation)
    return of_test(test, [split_times(panel)])


def main():
    print(f"{'':<34}{'rows':>11}{'new':>7}{'cached':>8}{'scoring':>9}")
    for name, bars, horizon in cases():
        with tempfile.TemporaryDirectory() as folder:
            panel = prepared(bars, Path(folder), horizon=horizon)
            _, new = timed(baselines, panel, Path(folder))
            theirs, cached = timed(baselines, panel, Path(folder))
            _, scoring = timed(score, panel, theirs)
        print(f"{name:<34}{len(bars):>11,}{new:>7.1f}{cached:>8.2f}{scoring:>9.1f}", flush=True)


if __name__ == "__main__":
    main()
