"""Put a stock Trainer where a checkpoint left off.

Lightning's own restart repeats an epoch's first batches, and loses a validation or a scheduler's
step that was due. So a checkpoint is taken only between two batches or two epochs, when nothing is
due, and the loops start afresh with their counters moved on.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from trainshed.contract.workload import Ranks
from trainshed.workloads.lightning import randomness
from trainshed.workloads.lightning.loaders import (
    Cursor,
    Pass,
    ResumableLoader,
    unwrapped,
)
from trainshed.workloads.lightning.state import State

logger = logging.getLogger(__name__)


class Position:
    """Where this rank's random generators and training loaders stand."""

    def __init__(self, state: State, ranks: Ranks, batch_size: int | None) -> None:
        self.state, self.ranks = state, ranks
        self.cursors: list[Cursor] = []
        self._before_loaders: randomness.States | None = None  # for those made anew each epoch
        self._saved = state.ranks[ranks.rank % len(state.ranks)] if state.ranks else None
        self._passes = [Pass(**each) for each in self._saved["passes"]] if self._saved else []
        self._before_setup = self._saved["before_setup"] if self._saved else None
        self._is_placing = False
        if state.batch:
            self._recount(batch_size)
        state.batch_size = batch_size

    def _recount(self, batch_size: int | None) -> None:
        """The batches that are done, in today's size and number of ranks."""
        state, before = self.state, len(self.state.ranks)
        if before != self.ranks.size:
            logger.warning(
                "This epoch began on %d ranks. On %d, its other samples are shared out anew, and "
                "some may be repeated or skipped.",
                *(before, self.ranks.size),
            )
        old, new = (state.batch_size or 1) * before, (batch_size or 1) * self.ranks.size
        if old != new or before != self.ranks.size:
            state.batch, state.batches = state.batch * old // new, state.batches * old // new
            self._passes = [
                replace(each, taken=each.taken * old // new, loader_state=None)
                for each in self._passes
            ]

    def before_setup(self) -> None:
        """Every `setup` draws what the first did, so a random split is the same for the test and
        after a resume, when `prepare_data` has nothing left to do.
        """
        if self._before_setup:
            randomness.set_global_states(self._before_setup)
        else:
            self._before_setup = randomness.global_states()

    def repeat_setup(self, data: Any) -> None:
        """For the datamodule's next `setup`, which comes before every callback's."""

        def setup(stage: str) -> None:
            del data.setup
            self.before_setup()
            data.setup(stage)

        if data is not None:
            data.setup = setup

    def wrap(self, trainer: Any, loader: Any, before_fetch: Callable[[], None]) -> Any:
        def fetching() -> None:
            if self._is_placing:
                self._place_in_epoch(trainer)
            before_fetch()

        loader = unwrapped(loader)
        if any(cursor.current.at_iter for cursor in self.cursors):  # Lightning is reloading them
            self.cursors = []
        cursor = Cursor(loader, fetching, skips=bool(self._saved and self.state.batch))
        self.cursors.append(cursor)
        if self.state.epoch == 0:  # its iterator is made before the epoch starts
            self._resume(len(self.cursors) - 1)
        return ResumableLoader(cursor)

    def _resume(self, index: int) -> None:
        if self._saved and self.state.batch and index < len(self._passes):
            states = self._saved["global"]
            self.cursors[index].resume = (
                self._passes[index],
                lambda: randomness.set_global_states(states),
            )

    def place(self, trainer: Any) -> None:
        """At the start of the fit."""
        if not self._saved:
            return
        state, loop = self.state, trainer.fit_loop.epoch_loop
        trainer.fit_loop.epoch_progress.increment_by(state.epoch)
        loop.batch_progress.total.increment_by(state.batches)
        loop.automatic_optimization.optim_progress.optimizer.step.increment_by(state.global_step)
        loop.manual_optimization.optim_step_progress.increment_by(state.global_step)
        loop.on_load_checkpoint({"_batches_that_stepped": state.step})  # the loggers' step
        trainer.num_sanity_val_steps = 0
        if states := self._saved["before_loaders"]:
            self._before_loaders = states
            randomness.set_global_states(states)

    def start_epoch(self, trainer: Any) -> bool:
        """Returns whether this is the epoch that the checkpoint was taken in, or before."""
        for cursor in self.cursors:
            cursor.is_read_ahead = math.isinf(trainer.num_training_batches)
        if not (saved := self._saved):
            return False
        randomness.set_global_states(saved["global"])
        randomness.set_own_states(trainer.lightning_module, saved["module"])
        trainer.callback_metrics.update(saved["metrics"])  # a plateau reads the last validation's
        for index, (cursor, states) in enumerate(zip(self.cursors, saved["own"], strict=False)):
            if not self.state.batch:
                randomness.set_own_states(cursor.loader, states)
            elif self.state.epoch:
                self._resume(index)
        self._saved, self._is_placing = None, self.state.batch > 0
        return True

    def _place_in_epoch(self, trainer: Any) -> None:
        """Lightning clears this counter after the epoch's hooks, and reads it after the fetch."""
        trainer.fit_loop.epoch_loop.batch_progress.current.increment_by(self.state.batch)
        self._is_placing = False

    def end_epoch(self, trainer: Any) -> None:
        if trainer.reload_dataloaders_every_n_epochs == 1:
            self._before_loaders = randomness.global_states()

    def record(self, trainer: Any) -> None:
        """Into the head's state. Every rank calls it."""
        own = {
            "global": randomness.global_states(),
            "module": randomness.own_states(trainer.lightning_module),
            "metrics": {name: value.cpu() for name, value in trainer.callback_metrics.items()},
            "own": [randomness.own_states(cursor.loader) for cursor in self.cursors],
            "passes": [vars(each.position()) for each in self.cursors] if self.state.batch else [],
            "before_setup": self._before_setup,
            "before_loaders": self._before_loaders,
        }
        self.state.ranks = self.ranks.to_head(own)
        self.state.global_step = trainer.global_step
