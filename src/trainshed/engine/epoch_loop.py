"""Make Lightning's epoch loop continue from `State`, by public hooks and properties alone.

Lightning's own restart breaks exact resume: from a checkpoint at an epoch's last step, or within
its validation, it drops that validation. So its loops always start afresh. In a resumed epoch they
first pass over the batches that are done, which are None, while no other callback is attached.
"""

import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from trainshed.engine.randomness import reseed
from trainshed.engine.task import Task
from trainshed.errors import UserError
from trainshed.runs.pulse import beat


class ResumableTrainer(Trainer):
    """Its steps and epochs count from the start of the run. Add `loop` as the last callback."""

    callbacks: list[Callback]

    def __init__(
        self,
        task: Task,
        val_check_interval: Any = None,
        check_val_every_n_epoch: int | None = 1,
        **arguments: Any,
    ) -> None:
        interval = _read_interval(val_check_interval)
        self.loop = EpochLoop(self, task, interval, check_val_every_n_epoch)
        self.run_state, self.first_epoch = task.state, task.state.epoch
        self.between_steps = self.head_is_saving = False
        # Lightning offers a validation after each batch, and `enable_validation` decides. Its own
        # EarlyStopping and ModelCheckpoint act at an epoch's end if both arguments are 1.
        epochs = 1 if interval == check_val_every_n_epoch == 1 else None
        super().__init__(**arguments, val_check_interval=1, check_val_every_n_epoch=epochs)
        self.callbacks.insert(0, _StepStart())

    @property
    def global_step(self) -> int:
        return self.run_state.step  # Lightning would count the calls of its optimiser wrapper

    @property
    def current_epoch(self) -> int:
        return self.first_epoch + super().current_epoch

    @property
    def enable_validation(self) -> bool:
        return self.loop.validation_is_due and super().enable_validation

    @property
    def world_size(self) -> int:
        """1 between two steps, where no callback runs, but Lightning would broadcast a stop flag.

        That would tie nodes together at each step of local SGD. checkpoints.py agrees on a stop.
        """
        return 1 if self.between_steps else super().world_size

    def save_from_head(self, path: Path) -> None:
        """The other ranks train on meanwhile, so the strategy must skip Lightning's barrier."""
        self.head_is_saving = True
        try:
            self.save_checkpoint(path, weights_only=False)
        finally:
            self.head_is_saving = False


def _read_interval(value: Any) -> int | float | timedelta:
    """Batches, a share of an epoch, or a time. A plain Trainer has accepted the value already."""
    if isinstance(value, str):
        days, hours, minutes, seconds = map(int, value.split(":"))
        return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    if isinstance(value, dict):
        return timedelta(**value)
    if value is None:
        return 1.0
    return int(value) if value > 1 else value


class _StepStart(Callback):
    """It comes before the user's callbacks."""

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        trainer.loop.begin()  # a refusal must come before the first checkpoint

    def on_train_batch_start(self, trainer: Any, task: Any, *_: Any) -> None:
        trainer.between_steps = False
        reseed(task.job.config.seed, task.state.step, task.ranks.rank)  # callbacks draw too

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        trainer.between_steps = False

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        trainer.between_steps = False


class EpochLoop(Checkpoint):
    """Skips the batches that are done, times the validations, and ends the fit at its budget."""

    def __init__(
        self, trainer: ResumableTrainer, task: Task, interval: Any, every_epochs: int | None
    ) -> None:
        self.trainer, self.state, self.config = trainer, task.state, task.job.config
        self.interval, self.every_epochs = interval, every_epochs  # as Lightning's Trainer has them
        # Until the first step, these let Lightning run its sanity check.
        self.validation_is_scheduled = self._is_unvalidated = True
        self._stop_is_held = False
        self._detached: list[Callback] = []

    @property
    def batches(self) -> int:
        return int(self.trainer.num_training_batches)

    @property
    def total_steps(self) -> int:
        whole = self.config.epochs * self.batches
        return min(whole, self.config.max_steps or whole)

    @property
    def validation_is_due(self) -> bool:
        """The last step is always validated, so that every finished run has a best model."""
        return self._is_unvalidated and (self.validation_is_scheduled or self.trainer.should_stop)

    def hold_stop(self, *_: Any) -> None:
        """Until the end of a step: Lightning would leave before the fit's end is recorded."""
        self._stop_is_held |= self.trainer.should_stop
        self.trainer.should_stop = False

    on_fit_start = on_train_start = hold_stop  # type: ignore[assignment]

    def begin(self) -> None:
        self._validated_at = time.monotonic()
        if self.every_epochs and isinstance(self.interval, int) and self.interval > self.batches:
            raise UserError(
                f"trainer.val_check_interval={self.interval} is more than the {self.batches} "
                "batches of an epoch. Lower it, or count across epochs with "
                "trainer.check_val_every_n_epoch=null."
            )

    def on_train_epoch_start(self, *_: Any) -> None:
        self.hold_stop()
        self.trainer.between_steps = True
        if self.state.batch:
            self._detached, self.trainer.callbacks = self.trainer.callbacks, [self]

    def on_train_batch_end(self, _: Trainer, __: Any, ___: Any, batch: Any, index: int) -> None:
        trainer, state = self.trainer, self.state
        trainer.between_steps, self._is_unvalidated = True, False
        if batch is None:
            beat("starting")
            if index + 1 < min(state.batch, self.batches):
                return
            trainer.callbacks = self._detached
        self.validation_is_scheduled = self._is_on_schedule()
        if self._stop_is_held or state.step >= self.total_steps:
            trainer.should_stop = True
        self._is_unvalidated = state.validated_step < state.step  # a stopped run's may have been

    def on_validation_end(self, *_: Any) -> None:
        self.trainer.between_steps = not self.trainer.sanity_checking
        self._validated_at = time.monotonic()

    def _is_on_schedule(self) -> bool:
        interval, state = self.interval, self.state
        if self.every_epochs and (state.epoch + 1) % self.every_epochs:
            return False
        if self.trainer.should_stop:
            return True
        if isinstance(interval, timedelta):
            return time.monotonic() - self._validated_at >= interval.total_seconds()
        every = int(interval * self.batches) if isinstance(interval, float) else interval
        return (state.batch if self.every_epochs else state.step) % max(1, every) == 0
