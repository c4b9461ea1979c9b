"""`data.folds=N`: each fold is a run of its own inside its parent, whose worker then pools them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.errors import UserError
from trainshed.launchers.console import Console
from trainshed.launchers.plan import Plan
from trainshed.launchers.supervisor import Supervisor
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Progress
from trainshed.runs.status import Parent

Launch = Callable[[RunConfig, Watcher, Parent, Console], object]


class WalkForward(Supervisor):
    def __init__(
        self, run: RunDir, plan: Plan, watcher: Watcher, console: Console | None, launch: Launch
    ) -> None:
        super().__init__(run, plan, watcher, console)
        self._launch, self._steps_before = launch, 0

    def supervise(self) -> Ended:
        """Folds that are finished are passed over, so this resumes too."""
        self._begin()
        status, count = self.record.status, self.config.folds
        parent = Parent(id=status.id, name=status.name)
        for index in range(count):
            fold = self.run.fold(index)
            self._say(f"\nFold {index} (of 0 to {count - 1})")
            watcher = _FoldWatcher(self._on_fold, parent=self)
            try:
                self._launch(self._config_of(index), watcher, parent, _Relay(self))
            except UserError as error:
                return Ended("failed", 2, str(error))
            if (ending := fold.status()).state == "failed":
                return Ended("failed", ending.exit_code or 1, f"Fold {index}: {ending.error}")
            if ending.state == "stopped":
                return Ended("stopped", ending.exit_code or 1)
            self._steps_before += ending.step
        status.step = status.total_steps = self._steps_before
        self._note_training()
        return self._work()

    def _config_of(self, index: int) -> RunConfig:
        config, name = self.config, self.record.status.name[:230]
        return config.model_copy(
            update={
                "data": config.data.model_copy(update={"fold": index}),
                "refit": config.refit and index == config.folds - 1,  # the model that is kept
                "run_dir": str(self.run.fold(index).path),
                "run_name": f"{name} fold {index}",
            }
        )

    def _on_fold(self, fold: dict[str, Any]) -> None:
        status = self.record.status
        if fold["total_steps"] and fold["state"] == "running":
            self._note_training()
            self.run.drop_result()
            status.step, status.epoch = self._steps_before + fold["step"], fold["epoch"]
            status.total_steps = self._steps_before + fold["total_steps"]
        if fold["checkpoint_step"] is not None:
            status.checkpoint_step = self._steps_before + fold["checkpoint_step"]
            status.step = max(status.step, status.checkpoint_step)
        self._keep_records()


class _FoldWatcher(Watcher):
    """The parent's watcher keeps the signals, and a stop of the parent stops the fold."""

    def __init__(self, on_status: Callable[[dict[str, Any]], None], parent: Supervisor) -> None:
        super().__init__(on_status)
        self._parent = parent

    @property
    def wants_stop(self) -> int:
        self.impatient = self._parent.watcher.impatient
        return self._parent.wants_stop()

    def catching_signals(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Relay(Console):
    """A fold's console: its lines also go into the parent's log."""

    def __init__(self, parent: Supervisor) -> None:
        super().__init__(bar=parent.console.has_bar)
        self._log, self._outer = parent.record.log, parent.console

    def say(self, text: str, *, warning: bool = False) -> None:
        self._log(text)
        self._outer.say(text, warning=warning)

    def show(self, progress: Progress) -> None:
        self._outer.show(progress)

    def close(self) -> None:
        self._outer.close()
