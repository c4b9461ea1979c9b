"""Training a forecaster: windows in, pinball loss out."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from trainshed.contract.workload import Job
from trainshed.engine.feeding import Feed, send
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss, Updater
from trainshed.errors import RunError
from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.forecasting.averaging import Average
from trainshed.workloads.forecasting.forecasts import QUANTILES
from trainshed.workloads.forecasting.network import Forecaster, Inputs

T = TypeVar("T")


class ForecastTask(Task):
    """Validation, and so the choice of the best epoch, uses the average of the weights."""

    uniform = True
    levels: Tensor

    def __init__(
        self, job: Job, network: Forecaster, panel: Panel, learn_from: str = "train"
    ) -> None:
        super().__init__(job)
        self.network, self.panel = network, panel
        self.average = Average(network)
        self.rows = {"train": panel.rows(learn_from), "val": panel.rows("val")}
        self._feeds = {
            split: Feed(panel.windows, rows, job.ranks.device) for split, rows in self.rows.items()
        }
        self.register_buffer("levels", torch.tensor(QUANTILES), persistent=False)

    def samples(self, split: Split) -> int:
        return len(self.rows[split])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        *inputs, target = self._feeds[split](indices)
        with nullcontext() if self.training else self.average.lent():
            error = target[..., None] - self.network(Inputs(*inputs)).float()
        pinball = error * (self.levels - (error < 0).float())
        return Loss(pinball.mean(dim=(1, 2)).sum(), len(indices))

    def on_fit_start(self) -> None:
        if not self.state.step:
            self.average.adopt()  # after init_from, start from what that run forecast with

    def learn(self, indices: Tensor) -> None:
        super().learn(indices)
        self.average.update(self.state.step)

    def gather(self, rows: Ints) -> tuple[Inputs, Tensor]:
        *inputs, target = (send(array, self.device) for array in self.panel.windows(rows))
        return Inputs(*inputs), target

    def forecast(self, rows: Ints) -> Floats:
        """[rows, horizon, quantiles] in the target's own units."""

        def of(part: Ints) -> Floats:
            return self.panel.unscale(part, self.network(self.gather(part)[0]).cpu().numpy())

        quantiles = np.concatenate(list(self._in_parts(of, rows)))
        if not np.isfinite(quantiles).all():
            raise RunError(
                "Some forecasts are NaN or infinite, so they cannot be scored. Look for wild "
                "values in the validation and test data, or train again with a lower lr."
            )
        return quantiles

    def explain(self, rows: Ints) -> dict[str, Floats]:
        """The means over `rows` of the network's `explain`."""

        def of(part: Ints) -> dict[str, Floats]:
            weights = self.network.explain(self.gather(part)[0])
            return {name: each.sum(dim=0).cpu().numpy() for name, each in weights.items()}

        sums = list(self._in_parts(of, rows))
        return {name: np.sum([part[name] for part in sums], 0) / len(rows) for name in sums[0]}

    def _in_parts(self, function: Callable[[Ints], T], rows: Ints) -> Iterator[T]:
        """In full precision, as the saved model forecasts; parts shrink if memory runs out."""
        hardware = self.job.hardware.model_copy(update={"precision": "32-true"})
        size = 2 * hardware.micro_batch_size  # no gradients are kept
        updater = Updater(replace(self.job, hardware=hardware), self.state, self, size)
        return updater.each_part(lambda part: function(part.numpy()), torch.from_numpy(rows))
