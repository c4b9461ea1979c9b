"""What follows each validation and epoch: the best weights, a lower rate, and the fit's end."""

import logging
import math
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from trainshed.config.schema import RunConfig
from trainshed.engine.epoch_loop import EpochLoop
from trainshed.engine.state import State
from trainshed.engine.step_stats import loss_not_finite
from trainshed.engine.task import Task

logger = logging.getLogger(__name__)


class EarlyStopping(Checkpoint):
    def __init__(self, task: Task, loop: EpochLoop) -> None:
        self.task, self.loop, self.state = task, loop, task.state
        self._lr = math.nan  # at the epoch's latest step; the scheduler may have cut it since

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self._lr = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._lr = trainer.optimizers[0].param_groups[0]["lr"]

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        state, loss = self.state, self.task.validation_loss
        state.validated_step = state.step
        state.val_loss = loss if math.isfinite(loss) else None
        if state.val_loss is None:
            logger.warning("The validation loss is not finite at step %d.", state.step)
        if _improves(state.val_loss, state.best_loss):
            state.best_loss, state.best_step, state.best_epoch = loss, state.step, state.epoch + 1
            weights = self.task.state_dict().items()
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights}
        # The extra validation at a budget's end must not steer a run that is extended later.
        if self.loop.validation_is_scheduled:
            self._step_scheduler_and_patience(trainer)

    def _step_scheduler_and_patience(self, trainer: Trainer) -> None:
        state, patience = self.state, self.task.job.config.early_stopping.patience
        self.task.scheduler.step(math.inf if state.val_loss is None else state.val_loss)
        if _improves(state.val_loss, state.plateau_loss):
            state.plateau_loss, state.bad_validations = state.val_loss, 0
        else:
            state.bad_validations += 1
        if patience and state.bad_validations >= patience:
            state.ended_by = "early_stopping"
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        state = self.state
        self.task.flush_stats()
        if state.batch and not state.loss_count:
            raise loss_not_finite(f"from step {state.step - state.batch + 1} to step {state.step}")
        state.history[state.epoch :] = [
            {
                "epoch": state.epoch + 1,
                "train_loss": state.loss_sum / state.loss_count,
                "val_loss": state.val_loss,
                "lr": self._lr,
            }
        ]
        if state.batch == trainer.num_training_batches:  # otherwise an extension continues it
            state.epoch, state.batch = state.epoch + 1, 0
            state.loss_sum, state.loss_count, state.val_loss = 0.0, 0.0, None
        if trainer.should_stop:
            _record_end(state, self.task.job.config)


def _improves(loss: float | None, best: float | None) -> bool:
    return loss is not None and (best is None or loss < best)


def _record_end(state: State, config: RunConfig) -> None:
    """Record why training is over, and under which budget."""
    state.ended_by = state.ended_by or _limit_reached(state, config) or "callback"
    state.budget = (config.epochs, config.max_steps)
    if state.best_loss is None:
        raise loss_not_finite(f"at every validation up to step {state.step}")


def _limit_reached(state: State, config: RunConfig) -> str | None:
    if state.epoch >= config.epochs:
        return "epochs"
    return "max_steps" if config.max_steps and state.step >= config.max_steps else None


def has_work_left(state: State, config: RunConfig) -> bool:
    """Whether to train on from this state. A larger budget reopens a fit that had ended."""
    if state.ended_by is None:
        # At or past the budget, an open epoch still needs its validation and its row in the log.
        if state.batch or not _limit_reached(state, config):
            return True
        _record_end(state, config)
        return False
    epochs, max_steps = state.budget
    larger = config.epochs > epochs or (config.max_steps or math.inf) > (max_steps or math.inf)
    if not larger or _limit_reached(state, config):
        return False
    if state.ended_by == "early_stopping":
        logger.info("This run had stopped early; its patience starts again.")
        state.bad_validations = 0
    state.ended_by = None
    return True
