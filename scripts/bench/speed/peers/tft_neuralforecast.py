"""neuralforecast's TFT. An epoch of one series is one batch, so it cannot take micro-batches."""

import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import TFT
from pytorch_lightning import Callback

from speed.peer import Trial
from speed.peers.quiet import trainer_arguments
from speed.scoring import TRAIN_ROWS
from speed.sizes import DROPOUT, HEADS, HORIZON, KNOWN, OBSERVED, QUANTILES, WIDTH
from speed.stopwatch import Stopwatch


def train(trial: Trial, watch: Stopwatch) -> None:
    network = TFT(
        input_size=trial.length,
        h=HORIZON,
        hist_exog_list=OBSERVED,
        futr_exog_list=KNOWN,
        hidden_size=WIDTH,
        n_head=HEADS,
        dropout=DROPOUT,
        loss=MQLoss(quantiles=QUANTILES),
        scaler_type="identity",
        windows_batch_size=trial.batch,
        optimizer=torch.optim.Adam,
        optimizer_kwargs={"fused": True},
        **trainer_arguments(trial, watch, Callback, trial.batch),
    )
    frame = trial.frame()[:TRAIN_ROWS].reset_index(names="ds").assign(unique_id="only")
    NeuralForecast([network], freq=1).fit(frame)
