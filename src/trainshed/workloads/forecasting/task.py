"""Training a forecaster: windows in, pinball loss out."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainshed.engine.job import Job
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.market.panel import Panel
from trainshed.workloads.forecasting.network import Forecaster, Inputs

QUANTILES = (0.1, 0.5, 0.9)


class ForecastTask(Task):
    levels: Tensor

    def __init__(self, job: Job, network: Forecaster, panel: Panel) -> None:
        super().__init__(job)
        self.network, self.panel = network, panel
        self.rows = {split: panel.rows(split) for split in ("train", "val")}
        self.register_buffer("levels", torch.tensor(QUANTILES), persistent=False)

    def samples(self, split: Split) -> int:
        return len(self.rows[split])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        inputs, target = self.gather(self.rows[split][indices.numpy()])
        error = target[..., None] - self.network(inputs).float()
        pinball = error * (self.levels - (error < 0).float())
        return Loss(pinball.mean(dim=(1, 2)).sum(), len(indices))

    def gather(self, rows: NDArray[np.int64]) -> tuple[Inputs, Tensor]:
        *inputs, target = (torch.from_numpy(a).to(self.device) for a in self.panel.windows(rows))
        return Inputs(*inputs), target

    @torch.no_grad()
    def forecast(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """[rows, horizon, quantiles] in the target's own units."""
        size = self.job.hardware.micro_batch_size
        parts = [
            self.network(self.gather(rows[i : i + size])[0]) for i in range(0, len(rows), size)
        ]
        return self.panel.unscale(rows, torch.cat(parts).double().cpu().numpy())
