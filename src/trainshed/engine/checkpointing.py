"""When checkpoints are written, and how a stop is honoured."""

import signal
import threading
import time
from typing import Any

import lightning
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from trainshed.contract.workload import Job
from trainshed.engine import checkpoints
from trainshed.engine.position import dump_checkpoint
from trainshed.engine.state import State
from trainshed.runs.events import Checkpointed
from trainshed.runs.stopping import STOP_SIGNALS, Stopped


class Checkpointing(Checkpoint):
    """Runs after every other callback, so that it saves what they have done."""

    def __init__(self, job: Job, state: State) -> None:
        self.job, self.state = job, state
        self._saved_at, self._saved_step = time.monotonic(), state.step
        self._best_step_on_disk: int | None = None

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        # This replaces Lightning's handler, which starts a collective in the middle of a step.
        # Lightning puts the earlier handlers back when the fit ends.
        if threading.current_thread() is threading.main_thread():
            for signum in STOP_SIGNALS:
                signal.signal(signum, self.job.stop.at_next_step)
        if self.state.step == 0:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_asked(trainer)
        every = self.job.config.checkpoint.every_steps
        if self._overdue() or self.state.step // every > self._saved_step // every:
            self._save(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_asked(trainer)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._save(trainer)

    def _overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self.job.config.checkpoint.every_minutes

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if self._stop_is_agreed():
            self._stop(trainer)

    def _stop_is_agreed(self) -> bool:
        return bool(self.job.ranks.sum(self.job.stop.signum)[0])  # one rank's request stops all

    def _stop(self, trainer: Trainer) -> None:
        self._save(trainer)
        raise Stopped(self.job.stop.signum or signal.SIGTERM)

    def _save(self, trainer: Trainer) -> None:
        self._saved_at, self._saved_step = time.monotonic(), self.state.step
        if self.job.ranks.is_head:
            checkpoint = dump_checkpoint(trainer)
            checkpoints.require_loadable(checkpoint["callbacks"])
            checkpoints.write_last(self.job.run, checkpoint)
            self.job.emit(Checkpointed(self.state.step))
            self.write_derived_files()

    def write_derived_files(self) -> None:
        """best.ckpt and training_log.csv follow from last.ckpt, so a resume can mend them."""
        if self.state.best_weights and self.state.best_step != self._best_step_on_disk:
            checkpoints.write_best(self.job.run, self.state, lightning.__version__)
            self._best_step_on_disk = self.state.best_step
        checkpoints.write_training_log(self.job.run, self.state)
