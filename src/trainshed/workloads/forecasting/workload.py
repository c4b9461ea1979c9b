"""The forecasting workload: one fit, then the test split beside the baselines."""

import io
from dataclasses import asdict

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from trainshed.config.parts import Settings
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job, Result, Stage
from trainshed.market.panel import Panel
from trainshed.runs.files import write_atomically, write_json
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.task import QUANTILES, ForecastTask


class Forecasting:
    def __init__(self, network: type[Forecaster], config: Settings, panel: Panel, job: Job) -> None:
        self.panel, self.job = panel, job
        self.sizes = Sizes(
            context=panel.context,
            horizon=panel.horizon,
            observed=len(panel.observed_names),
            known=len(panel.known_names),
            categories=panel.categories,
            static_reals=panel.static_reals,
            quantiles=len(QUANTILES),
        )
        self.fit = Fit(lambda: ForecastTask(job, network(config, self.sizes), panel))

    def stages(self) -> list[Stage]:
        return [self.fit]

    def evaluate(self) -> Result:
        panel, task = self.panel, self.fit.task
        train, test = panel.rows("train"), panel.rows("test")
        actual, forecast = panel.actual(test), task.forecast(test)
        unconditional = np.quantile(panel.actual(train), QUANTILES, axis=0).T
        ours, theirs = _pinball(actual, forecast), _pinball(actual, unconditional)
        self._write_predictions(test, actual, forecast)
        self._write_model()
        assert task.state.best_loss is not None
        return Result(
            objective=task.state.best_loss,
            metrics={"val/loss": task.state.best_loss, "test/pinball": ours},
            baselines={"unconditional": {"test/pinball": theirs}},
            verdict=f"Its test pinball loss is {ours / theirs:.3f} times the unconditional one.",
            training=self.fit.training,
        )

    def _write_predictions(
        self, rows: NDArray[np.int64], actual: NDArray[np.float64], forecast: NDArray[np.float64]
    ) -> None:
        panel = self.panel
        each = rows.repeat(panel.horizon)
        frame = pl.DataFrame(
            {
                "symbol": pl.Series(panel.symbols).gather(panel.symbol[each]),
                "time": panel.stamps(each),
                "horizon": np.tile(np.arange(1, panel.horizon + 1), len(rows)),
                "actual": actual.ravel(),
            }
            | {f"q{level}": forecast[..., i].ravel() for i, level in enumerate(QUANTILES)}
        )
        frame.write_parquet(content := io.BytesIO())
        write_atomically(self.job.run.predictions, content.getvalue())

    def _write_model(self) -> None:
        folder, model = self.job.run.model, self.job.run.config().dump()["model"]
        torch.save(self.fit.task.network.state_dict(), weights := io.BytesIO())
        write_atomically(folder / "weights.pt", weights.getvalue())
        write_json(
            folder / "model.json",
            {
                "model": model,
                "sizes": asdict(self.sizes),
                "preprocessing": self.panel.preprocessing,
            },
        )


def _pinball(actual: NDArray[np.float64], forecast: NDArray[np.float64]) -> float:
    error = actual[..., None] - forecast
    return float((error * (np.array(QUANTILES) - (error < 0))).mean())
