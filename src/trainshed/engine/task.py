"""The LightningModule that workloads subclass."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainshed.contract.workload import Job
from trainshed.engine.batches import Batches
from trainshed.engine.randomness import reseed
from trainshed.engine.state import State
from trainshed.engine.update import Loss, Updater

Split = Literal["train", "val"]


class Task(LightningModule):
    """Give `samples` and `loss`; the engine does the rest.

    A task with its own kind of step overrides `learn` and calls `update` as often as it likes.
    """

    # Whether all samples cost the same, so that a few show what suits a CPU; see tuning.py.
    uniform: ClassVar[bool] = False
    scheduler: ReduceLROnPlateau
    updater: Updater

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job = job
        self.state = State()
        self.validation_loss = math.nan
        self._validated: list[Loss] = []

    def samples(self, split: Split) -> int:
        raise NotImplementedError

    def loss(self, split: Split, indices: Tensor) -> Loss:
        """The summed loss of these samples; `indices` is on the CPU."""
        raise NotImplementedError

    def learn(self, indices: Tensor) -> None:
        self.update(lambda part: self.loss("train", part), indices)

    def update(self, loss_of: Callable[[Tensor], Loss], indices: Tensor) -> None:
        self.updater.update(loss_of, indices, cast(Optimizer, self.optimizers()))

    def note(self, name: str, value: Tensor | float) -> None:
        """Like `self.log`, at none of its cost: the mean goes into the next row of metrics."""
        self.updater.tally.noted.setdefault(name, []).append(value)

    def settle(self) -> None:
        """Read the figures of the steps so far into the state."""
        self.updater.tally.settle()
        if (loss := self.updater.tally.latest) is not None:  # self.log would cost 0.6 ms a step
            self.trainer.callback_metrics["train/loss"] = torch.tensor(loss)

    def configure_optimizers(self) -> Any:
        config = self.job.config
        trained = [p for p in self.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = AdamW(groups, lr=config.lr, fused=True)
        factor = min(config.scheduler.factor, math.nextafter(1, 0))  # torch refuses exactly 1
        self.scheduler = ReduceLROnPlateau(
            optimizer, factor=factor, patience=config.scheduler.patience, threshold=0
        )
        self.updater = Updater(
            self.job, self.state, self, self.job.hardware.micro_batch_size, self.manual_backward
        )
        return [optimizer], [self.scheduler]

    def train_dataloader(self) -> Batches:
        return self._batches("train", self.state)

    def val_dataloader(self) -> Batches:
        return self._batches("val", State())

    def _batches(self, split: Split, state: State) -> Batches:
        size, seed = self.job.hardware.batch_size, self.job.config.seed
        if few := self.job.config.trainer.get("overfit_batches"):
            return Batches(self.samples("train"), size, state, seed, few)
        return Batches(self.samples(split), size, state, seed if split == "train" else None)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # indices stay where the data is

    def training_step(self, batch: Tensor, batch_idx: int) -> Tensor | None:
        """Returns the loss that was read last, which on a GPU may be some steps old."""
        self.learn(batch)
        if not self.updater.runs_ahead:
            self.settle()
        self.state.step += 1
        self.state.batch += 1
        skipped = self.updater.tally.latest is None
        return None if skipped else self.trainer.callback_metrics.get("train/loss")

    def on_validation_epoch_start(self) -> None:
        self.updater.agree_on_statistics()
        reseed(self.job.config.seed, "validation", self.job.ranks.rank)
        self._validated = []

    def validation_step(self, batch: Tensor, batch_idx: int) -> None:
        split: Split = "train" if self.job.config.trainer.get("overfit_batches") else "val"
        mine = self.job.ranks.share(batch)
        self._validated += self.updater.each_part(lambda part: self.loss(split, part), mine)

    def on_validation_epoch_end(self) -> None:
        total, weight = self.job.ranks.sum(
            sum(loss.total.item() for loss in self._validated),
            sum(loss.weight for loss in self._validated),
        )
        self.validation_loss = total / weight if weight else math.nan
        self.log("val/loss", self.validation_loss)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.settle()
        checkpoint["trainshed"] = self.state.dump()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        del checkpoint["loops"]  # the position comes from `state`; see position.py
