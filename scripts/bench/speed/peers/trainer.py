"""project.py under a plain Trainer that keeps its best checkpoint, with no logger and no bar."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from speed.peer import Trial
from speed.project import Classifier
from speed.sizes import BATCH
from speed.stopwatch import Stopwatch


class Timing(Callback):
    def __init__(self, watch: Stopwatch) -> None:
        self.watch = watch

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop = self.watch.tick(BATCH)


def train(trial: Trial, watch: Stopwatch, network: str) -> None:
    trainer = Trainer(
        accelerator=trial.device,
        devices=1,
        max_epochs=-1,
        logger=False,
        enable_progress_bar=False,
        callbacks=[Timing(watch), ModelCheckpoint(monitor="val/loss", save_last=True)],
    )
    watch.begin()
    trainer.fit(Classifier(network))
