"""`refit=true`: train afresh on all the data, as the scored fit was trained up to its best step."""

import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lightning.pytorch import Callback, Trainer

from trainshed.contract.workload import Job
from trainshed.engine.fit import Fit, SomeTask
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed, Event, Progress
from trainshed.runs.lineage import Dates

logger = logging.getLogger(__name__)


class Refit(Fit[SomeTask]):
    """No data is left to choose by, so epochs and rates are replayed and the last weights kept."""

    def __init__(
        self, build: Callable[[Job], SomeTask], scored: Fit[Any], dates: Dates | None = None
    ) -> None:
        super().__init__(build, dates)
        self._scored = scored

    def run(self, job: Job) -> None:
        state = self._scored.task.state
        logger.info("Refitting on all the data, for %d epochs.", state.best_epoch)
        self.callbacks = [_Rates([row["lr"] for row in state.history])]
        # A run that is extended may find another best step, and then starts another refit.
        folder = job.run.refit / f"after-{state.best_step}"
        if job.ranks.is_head:
            for outdated in set(job.run.refit.glob("*")) - {folder}:
                shutil.rmtree(outdated)
            folder.mkdir(parents=True, exist_ok=True)
        growth = self.build(job).samples("train") / self._scored.task.samples("train")
        config = job.config.model_copy(
            update={
                "epochs": state.best_epoch,
                "max_steps": math.ceil(state.best_step * growth),
                "callbacks": {},
                "trainer": job.config.trainer | {"check_val_every_n_epoch": state.best_epoch + 1},
            }
        )
        super().run(
            replace(
                job,
                run=RunDir(folder),
                config=config,
                emit=lambda e: job.emit(_after(state.step, e)),
            )
        )


class _Rates(Callback):
    def __init__(self, rates: list[float]) -> None:
        self.rates = rates

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.rates[trainer.current_epoch]


def _after(steps: int, event: Event) -> Event:
    """The run's step counts on from where the scored fit ended."""
    if isinstance(event, Progress):
        return replace(event, step=steps + event.step, total_steps=steps + event.total_steps)
    return Checkpointed(steps + event.step) if isinstance(event, Checkpointed) else event
