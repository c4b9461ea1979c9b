"""Start Lightning's loops at the step where a run left off.

Lightning's own restart repeats or drops batches and validations, depending on the hook that wrote
the checkpoint. Here its loops always start afresh, at the position that `State` records. This is
the only module that reaches into those loops.
"""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop

from trainshed.engine.randomness import reseed
from trainshed.engine.task import Task


class EpochLoop(_TrainingEpochLoop):
    def __init__(self, trainer: Trainer, task: Task) -> None:
        super().__init__(trainer)
        self.task = task
        self.validation_was_scheduled = False
        trainer.fit_loop.epoch_loop = self
        trainer.fit_loop.epoch_progress.increment_by(task.state.epoch)
        self.batch_progress.total.increment_by(task.state.step)
        self._batches_that_stepped = task.state.step

    @property
    def global_step(self) -> int:
        return self.task.state.step  # Lightning would count the calls of its optimiser wrapper

    @property
    def total_steps(self) -> int:
        config = self.task.job.config
        whole = config.epochs * int(self.trainer.num_training_batches)
        return min(whole, config.max_steps or whole)

    @property
    def budget_is_spent(self) -> bool:
        return self.task.state.step >= self.total_steps

    @property
    def done(self) -> bool:
        return super().done or self.budget_is_spent

    def reset(self) -> None:
        super().reset()
        self.batch_progress.current.increment_by(self.task.state.batch)

    def on_run_start(self, data_fetcher: Any) -> None:
        super().on_run_start(data_fetcher)
        state = self.task.state
        if state.batch and state.validated_step < state.step:
            self.on_advance_end(data_fetcher)  # a validation may have been due at the stop

    def advance(self, data_fetcher: Any) -> None:
        job = self.task.job
        reseed(job.config.seed, self.task.state.step, job.ranks.rank)  # callbacks draw too
        super().advance(data_fetcher)

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        """The last step is always validated, so that every finished run has a best model."""
        self.validation_was_scheduled = super()._should_check_val_fx(data_fetcher)
        return self.validation_was_scheduled or self.budget_is_spent or self.trainer.should_stop

    def _broadcast_sigterm_tensor(self) -> None:
        """The ranks agree on a stop in checkpointing.py."""


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """What `Trainer.save_checkpoint` would write, without its barrier: only the head saves."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
