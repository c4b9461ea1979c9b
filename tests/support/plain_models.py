"""Forecasting models with nothing for the engine to train."""

import json

import numpy as np
import torch

from tests.support.trained import Linear
from trainshed.config.parts import Settings
from trainshed.workloads.forecasting.model import ForecastModel
from trainshed.workloads.forecasting.network import Forecaster


class WithoutParameters(Forecaster):
    Config = Settings

    def __init__(self, config, sizes):
        super().__init__()
        self.horizon = sizes.horizon

    def forward(self, inputs):
        spread = inputs.observed[..., 0].std(dim=1)[:, None, None]
        return spread * torch.tensor([-1.28, 0, 1.28]).expand(self.horizon, -1)


class Frozen(Linear):
    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        self.requires_grad_(False)


class Fixed(ForecastModel):
    """Like a pretrained model, it has no stage."""

    def forecast(self, panel, rows):
        return np.tile([-0.01, 0, 0.01], (len(rows), self.sizes.horizon, 1))


class Empirical(ForecastModel):
    """Like trees, it learns in a stage of plain code and saves a file of its own."""

    def stages(self, panel, split, scored):
        self.labels, self.levels = panel.actual(panel.rows(split)), panel.quantiles
        return [self]

    def run(self, job):
        self.quantiles = np.quantile(self.labels, self.levels, axis=0).T

    def forecast(self, panel, rows):
        return np.tile(self.quantiles, (len(rows), 1, 1))

    def save(self):
        return {"quantiles.json": json.dumps(self.quantiles.tolist()).encode()}

    def load(self, folder):
        self.quantiles = np.array(json.loads(folder.content("quantiles.json")))


class Misshapen(Fixed):
    def forecast(self, panel, rows):
        return super().forecast(panel, rows)[:, :1]


class NotFinite(Fixed):
    def forecast(self, panel, rows):
        return super().forecast(panel, rows) * np.nan
