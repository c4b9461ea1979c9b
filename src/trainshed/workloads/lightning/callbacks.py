"""The two callbacks through which a run is kept: one before the user's, and one after them.

Lightning spends some microseconds on each callback at each hook, so the rest are plain objects.
"""

import inspect
import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.utilities import move_data_to_device

from trainshed.config.schema import RunConfig
from trainshed.contract.workload import Job
from trainshed.engine.checkpoint_files import BEST, LAST
from trainshed.runs.pulse import beat
from trainshed.runs.stopping import STOP_SIGNALS, Stopped
from trainshed.workloads.lightning.checkpoints import Checkpoints
from trainshed.workloads.lightning.evaluating import counting_once
from trainshed.workloads.lightning.monitoring import Monitor
from trainshed.workloads.lightning.reporting import Reporter
from trainshed.workloads.lightning.resuming import Position
from trainshed.workloads.lightning.state import State


@dataclass
class Keeping:
    """What both callbacks work on."""

    job: Job
    state: State
    position: Position
    checkpoints: Checkpoints
    monitor: Monitor
    reporter: Reporter
    is_between_steps: bool = False
    first_batch: Any = None
    starting_weights: Callable[[Any], None] | None = None


def _handle_stops(handler: Callable[[int, object], None]) -> None:
    """Lightning's own handler would let SIGTERM end a run as if it had finished."""
    if threading.current_thread() is threading.main_thread():
        for signum in STOP_SIGNALS:
            signal.signal(signum, handler)


class Checkpointing(Callback):
    """It saves before the user's callbacks begin an epoch, since a resume calls them again."""

    def __init__(self, keeping: Keeping) -> None:
        self.keeping, self.job, self.state = keeping, keeping.job, keeping.state
        self._saved_at, self._saved_step = time.monotonic(), self.state.step
        self._fetches_for_itself = False

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        _handle_stops(self.job.stop.at_once)  # Lightning keeps a handler that it finds
        if trainer.datamodule is None:  # the module's own `setup` follows
            self.keeping.position.before_setup()

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)  # see resuming.py

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if self.keeping.starting_weights:
            self.keeping.starting_weights(module)
        self.keeping.position.place(trainer)
        self._fetches_for_itself = (
            "dataloader_iter" in inspect.signature(module.training_step).parameters
        )
        if self.state.ended_by and not _has_grown(self.state.budget, self.job.config):
            trainer.should_stop = True  # only the test is left
        elif self.state.ended_by:
            self.state.ended_by, self.state.bad_validations = None, 0

    def on_train_start(self, trainer: Any, _: Any) -> None:
        beat("starting")
        _handle_stops(self.job.stop.at_next_step)
        self.keeping.reporter.start(trainer)

    def on_train_epoch_start(self, trainer: Any, _: Any) -> None:
        self.keeping.is_between_steps = False
        if not self.keeping.position.start_epoch(trainer) and self.state.step:
            self._save_if_due(trainer, always=True)
        self.keeping.reporter.start_epoch(trainer)

    def before_fetch(self, trainer: Any) -> None:
        """Every hook, validation and scheduler has seen the last batch, and none the next."""
        if self.keeping.is_between_steps and not self._fetches_for_itself:
            self.keeping.is_between_steps = False
            self._save_if_due(trainer)

    def on_train_batch_start(self, trainer: Any, _: Any, __: Any, index: int) -> None:
        if index + 1 == trainer.num_training_batches:  # Lightning counts a resumed epoch's from 0
            trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True

    def on_train_end(self, trainer: Any, _: Any) -> None:
        self.state.ended_by = ending_of(trainer, self.keeping)
        self.state.budget = (self.job.config.epochs, self.job.config.max_steps)
        self._save(trainer)

    def _save_if_due(self, trainer: Any, *, always: bool = False) -> None:
        """The first step is saved too, so that what cannot be saved shows at once."""
        step, every = self.state.step, self.job.config.checkpoint
        is_late = time.monotonic() - self._saved_at >= 60 * every.every_minutes
        stops, late = self.job.ranks.sum(self.job.stop.signum, is_late)  # one rank speaks for all
        is_due = (
            not self._saved_step
            or step // every.every_steps > self._saved_step // every.every_steps
        )
        if always or ((stops or late or is_due) and step != self._saved_step):
            self._save(trainer)
        if stops:
            raise Stopped(self.job.stop.signum or signal.SIGTERM)

    def _save(self, trainer: Any) -> None:
        self.keeping.reporter.read_losses(trainer)
        self.keeping.position.record(trainer)
        self.keeping.checkpoints.save_last(trainer)
        self._saved_at, self._saved_step = time.monotonic(), self.state.step


def _has_grown(budget: tuple[int, int | None], config: RunConfig) -> bool:
    return config.epochs > budget[0] or (config.max_steps or math.inf) > (budget[1] or math.inf)


def ending_of(trainer: Any, keeping: Keeping) -> str:
    config = keeping.job.config
    if keeping.state.epoch >= config.epochs:
        return "epochs"
    if trainer.global_step >= (config.max_steps or math.inf):
        return "max_steps"
    return "early_stopping" if keeping.monitor.is_out_of_patience else "callback"


class Watching(Checkpoint):
    """Lightning calls a `Checkpoint` last, so it sees all that the module and the others log."""

    def __init__(self, keeping: Keeping) -> None:
        self.keeping, self.job, self.state = keeping, keeping.job, keeping.state
        self.reporter = keeping.reporter
        self._step = ExitStack()
        self._is_cut_short = False
        # Modules read these from `trainer.checkpoint_callback`, as of a ModelCheckpoint.
        self.dirpath = str(self.job.run.logs / "checkpoints")
        self.best_model_path = str(self.job.run.checkpoints / BEST)
        self.last_model_path = str(self.job.run.checkpoints / LAST)
        self.monitor, self.mode = self.job.config.monitor.names[0], self.job.config.monitor.mode

    @property
    def best_model_score(self) -> torch.Tensor | None:
        best, sign = self.keeping.monitor.best, self.job.config.monitor.sign
        return None if not best or best.objective is None else torch.tensor(sign * best.objective)

    def on_train_batch_end(self, trainer: Any, _: Any, outputs: Any, batch: Any, __: int) -> None:
        beat("training")
        keeping, state, config = self.keeping, self.state, self.job.config
        if keeping.first_batch is None:
            keeping.first_batch = move_data_to_device(batch, torch.device("cpu"))
        state.batch, state.batches = state.batch + 1, state.batches + 1
        is_last = trainer.is_last_batch
        keeping.is_between_steps = is_last or state.batch % trainer.accumulate_grad_batches == 0
        state.step += keeping.is_between_steps
        self.reporter.note_batch(trainer, outputs, has_stepped=keeping.is_between_steps)
        is_at_limit = trainer.global_step >= (config.max_steps or math.inf)
        self._is_cut_short = not is_last
        if is_at_limit or (is_last and trainer.current_epoch + 1 == trainer.max_epochs):
            # This makes Lightning validate, so that the last weights are judged too.
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1

    def on_validation_start(self, trainer: Any, _: Any) -> None:
        if not trainer.sanity_checking:
            self.reporter.log_window(trainer)
            self.keeping.monitor.start_validation(trainer)

    def on_validation_batch_start(self, trainer: Any, *arguments: Any, **_: Any) -> None:
        if self.job.ranks.size > 1:
            self._step.enter_context(counting_once(trainer, *arguments))

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._step.close()
        beat("starting" if trainer.sanity_checking else "validating")

    def on_test_batch_start(self, *arguments: Any, **_: Any) -> None:
        self.on_validation_batch_start(*arguments)

    def on_test_batch_end(self, *arguments: Any, **_: Any) -> None:
        self.on_validation_batch_end(*arguments)

    def on_validation_end(self, trainer: Any, _: Any) -> None:
        if not trainer.sanity_checking:
            self.keeping.monitor.end_validation(trainer)
            self.reporter.end_validation()

    def on_train_epoch_end(self, trainer: Any, _: Any) -> None:
        state, monitor = self.state, self.keeping.monitor
        self.keeping.is_between_steps = False
        monitor.end_epoch(
            trainer, validates=trainer.enable_validation and trainer.val_dataloaders != []
        )
        is_best = monitor.best is not None and monitor.best.epoch == state.epoch + 1
        self.reporter.end_epoch(trainer, monitor.latest, is_best=is_best)
        monitor.latest = None
        if not (self._is_cut_short and trainer.should_stop):  # or a larger budget continues it
            state.epoch, state.batch, state.loss_sum, state.loss_count = state.epoch + 1, 0, 0.0, 0
            self.keeping.position.end_epoch(trainer)

    def on_train_end(self, trainer: Any, _: Any) -> None:
        self.keeping.monitor.keep_last_unless_best(
            trainer
        )  # while a sharded model is on its devices
