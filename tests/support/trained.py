"""Tiny finished forecasting runs, and a user's own code for them."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pydantic import ConfigDict
from torch import nn

import trainshed
from tests.support.training import without_charts
from trainshed.config.parts import Settings
from trainshed.workloads.forecasting.network import Forecaster

KEYS = ["symbol", "time", "horizon"]


class Linear(Forecaster):
    class Config(Settings):
        model_config = ConfigDict(extra="ignore")  # it stands in for the TFT, whose keys remain
        bias: bool = True

    def __init__(self, config, sizes):
        super().__init__()
        self.shape = sizes.horizon, sizes.quantiles
        self.layer = nn.Linear(sizes.observed, sizes.horizon * sizes.quantiles, config.bias)

    def forward(self, inputs):
        return self.layer(inputs.observed[:, -1]).unflatten(1, self.shape).exp().cumsum(-1) - 2


def keyed(bars, api_key):
    return pl.col("close").log().diff(len(api_key))


def finished(folder, frame, *words, **settings):
    """Train a few steps on `frame`, which is left in `folder` as AAA.parquet. Returns the run."""
    frame.write_parquet(path := folder / "AAA.parquet")
    window = {"data.path": str(path), "data.context": 8, "data.horizon": 2, "model.width": 8}
    with pytest.MonkeyPatch.context() as patch, without_charts():
        patch.setenv("TRAINSHED_OUTPUTS", str(folder / "outputs"))
        return trainshed.train("debug=fast", window, *words, run_dir=folder / "run", **settings).dir


def assert_reproduces(run, forecasts):
    """Every row of the run's predictions.parquet is among the forecasts."""
    stored = pl.read_parquet(run / "predictions.parquet")
    found = stored.select(KEYS).join(forecasts, KEYS, how="left", maintain_order="left")
    assert len(stored) > 100
    slack = 1e-5 * stored["q0.5" if "q0.9" not in stored else "q0.9"].abs().mean()
    assert_frame_equal(found.select(stored.columns), stored, rel_tol=0, abs_tol=slack)
