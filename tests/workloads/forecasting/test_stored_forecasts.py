"""Forecasts are scored and written in parts."""

import numpy as np
import polars as pl

from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.forecasts import Forecasts


def test_forecasts_of_several_parts_come_back_whole(tmp_path):
    windows, horizon, rng = 17_001, 7, np.random.default_rng(0)
    origins = pl.DataFrame({"symbol": ["a"] * windows, "time": np.arange(windows)})
    model, ridge = rng.normal(size=(2, windows, horizon, 3))
    actual, due = rng.normal(size=(windows, horizon)), pl.Series(np.arange(windows * horizon))
    made = Forecasts(origins, actual, model, {"ridge": ridge}, lag=2, target_times=due)
    made.write(run := RunDir(tmp_path))

    read = Forecasts.read([run])
    assert read.origins.equals(origins) and read.target_times.equals(due) and read.lag == 2
    np.testing.assert_array_equal([read.model, read.baselines["ridge"]], [model, ridge])
    errors, levels = actual[..., None] - model, np.array([0.1, 0.5, 0.9])
    losses = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=(1, 2))
    np.testing.assert_allclose(read.losses, losses)
