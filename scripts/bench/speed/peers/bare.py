"""Our own TFT with nothing around it: ready batches, the loss, clipping and AdamW."""

from itertools import cycle

import torch
from torch import Tensor

from speed.peer import Settings, Trial
from speed.sizes import DROPOUT, HEADS, HORIZON, KNOWN, OBSERVED, QUANTILES, WIDTH
from speed.stopwatch import Stopwatch
from trainshed.workloads.forecasting.network import Inputs, Sizes
from trainshed.workloads.forecasting.tft import TFT

READY_BATCHES = 8


def start(trial: Trial) -> Settings:
    return {"micro_batch": trial.batch}


def train(trial: Trial, watch: Stopwatch, micro_batch: int) -> None:
    sizes = Sizes(trial.length, HORIZON, 1 + len(OBSERVED), len(KNOWN), (1,), 0, len(QUANTILES))
    with torch.device(trial.device):
        network = TFT(TFT.Config(width=WIDTH, heads=HEADS, dropout=DROPOUT), sizes)
        levels = torch.tensor(QUANTILES)
        parts = [len(part) for part in torch.arange(trial.batch).split(micro_batch)]
        batches = [[_windows(sizes, count) for count in parts] for _ in range(READY_BATCHES)]
    parameters = list(network.parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)
    watch.begin()
    for batch in cycle(batches):
        optimizer.zero_grad()
        for inputs, target in batch:
            error = target - network(inputs)
            (error * (levels - (error < 0).float())).mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        if watch.tick(trial.batch):
            return


def _windows(sizes: Sizes, count: int) -> tuple[Inputs, Tensor]:
    inputs = Inputs(
        observed=torch.randn(count, sizes.context, sizes.observed),
        known=torch.randn(count, sizes.context + sizes.horizon, sizes.known),
        categories=torch.zeros(count, 1, dtype=torch.long),
        static_reals=torch.zeros(count, 0),
        elapsed=torch.ones(count, sizes.context),
    )
    return inputs, torch.randn(count, sizes.horizon, 1)
