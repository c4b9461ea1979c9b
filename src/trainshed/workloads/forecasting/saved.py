"""A trained forecaster, written to its run's model folder."""

import io
from dataclasses import asdict

import torch

from trainshed.engine.job import Job
from trainshed.market.panel import Panel
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.task import QUANTILES
from trainshed.workloads.manifest import write_folder

WEIGHTS = "weights.pt"


class SavedForecaster:
    pass


def save_model(job: Job, network: Forecaster, sizes: Sizes, panel: Panel) -> None:
    config = job.run.config()  # it holds references where `job.config` holds secrets
    assert config.model
    state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    torch.save(state, weights := io.BytesIO())
    details = {
        "network": config.model.class_path,
        "settings": config.model.settings,
        "sizes": asdict(sizes),
        "quantiles": QUANTILES,
        "source": config.data.class_path,
        "preprocessing": panel.preprocessing,
    }
    files = {WEIGHTS: weights.getvalue()}
    write_folder(job.run.model, SavedForecaster, files, inputs=[], outputs=[], details=details)
