"""pytorch-forecasting's TFT, with its own data loader."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer, TimeSeriesDataSet

from speed import scoring
from speed.peer import Settings, Trial
from speed.peers.quiet import trainer_arguments
from speed.sizes import DROPOUT, HEADS, HORIZON, KNOWN, OBSERVED, QUANTILES, TARGET, WIDTH
from speed.stopwatch import Curve, Stopwatch


def start(trial: Trial) -> Settings:
    return {"micro_batch": trial.batch}


def train(trial: Trial, watch: Stopwatch, micro_batch: int) -> None:
    frame = trial.frame().reset_index(names="row").assign(series="only")
    windows = TimeSeriesDataSet(
        frame[: scoring.TRAIN_ROWS],
        time_idx="row",
        group_ids=["series"],
        target=TARGET,
        target_normalizer=None,
        time_varying_unknown_reals=[TARGET, *OBSERVED],
        time_varying_known_reals=KNOWN,
        max_encoder_length=trial.length,
        max_prediction_length=HORIZON,
    )
    network = TemporalFusionTransformer.from_dataset(
        windows,
        hidden_size=WIDTH,
        hidden_continuous_size=WIDTH,  # as in the paper, and in ours
        attention_head_size=HEADS,
        dropout=DROPOUT,
        loss=QuantileLoss(QUANTILES),
        optimizer=partial(torch.optim.Adam, fused=True),
        learning_rate=1e-3,
        logging_metrics=torch.nn.ModuleList(),
    )
    if isinstance(watch, Curve):
        watch.validate = partial(_validate, network, _held_out(windows, frame), frame[TARGET])
    watch.period = parts = trial.batch // micro_batch
    trainer = Trainer(
        **trainer_arguments(trial, watch, Callback, micro_batch), accumulate_grad_batches=parts
    )
    trainer.fit(network, windows.to_dataloader(batch_size=micro_batch))


def _held_out(windows: TimeSeriesDataSet, frame: Any) -> list[Any]:
    every = TimeSeriesDataSet.from_dataset(windows, frame, stop_randomization=True)
    chosen = every.filter(lambda index: index.time_idx_first_prediction.isin(scoring.ORIGINS + 1))
    batches = [inputs for inputs, _ in chosen.to_dataloader(train=False)]
    first_rows = torch.cat([inputs["decoder_time_idx"][:, 0] for inputs in batches])
    assert first_rows.tolist() == (scoring.ORIGINS + 1).tolist()
    return batches


@torch.no_grad()
def _validate(network: TemporalFusionTransformer, batches: list[Any], series: Any) -> float:
    network.eval()
    on_device = ({key: value.to(network.device) for key, value in b.items()} for b in batches)
    forecasts = torch.cat([network(inputs)["prediction"] for inputs in on_device])
    network.train()
    return scoring.pinball(series.to_numpy(), forecasts.cpu().numpy())
