"""`supervise()`: start a recorded attempt on this machine, and see it to its end.

With `data.folds=N` each fold is a run of its own inside its parent, whose worker then pools them.
"""

from dataclasses import dataclass
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.contract.launcher import Launcher, Plan
from trainshed.errors import RunError, UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Progress
from trainshed.runs.status import Parent
from trainshed.supervisor.attempt import Supervisor
from trainshed.supervisor.checks import refuse_changed_data
from trainshed.supervisor.claim import admit, claim, why_nothing_is_left
from trainshed.supervisor.console import ChildWatcher, Console, Watcher
from trainshed.supervisor.record import Undo, record_attempt
from trainshed.supervisor.rename import fold_name


@dataclass(frozen=True)
class Supervised:
    state: str
    exit_code: int
    stopped_by_user: bool  # with `trainshed stop`


def supervise(
    run: RunDir,
    plan: Plan,
    launcher: Launcher,
    watcher: Watcher,
    console: Console,
    *,
    undo: Undo | None = None,
    on_host: bool = False,
) -> Supervised:
    """The caller has claimed the run and called `record_attempt`. `launcher` plans the folds.

    With `undo`, an attempt that is refused before it trains leaves no trace, and raises
    `UserError`. `on_host` is for a run that was sent here: the user's machine mirrors it.
    """
    supervisor = Supervisor(run, plan, watcher, console, on_host=on_host)
    supervisor.begin()
    unfinished = _Folds(supervisor, launcher).train() if supervisor.config.folds else None
    ended = unfinished or supervisor.run_worker()
    if undo and ended.exit_code == 2 and not supervisor.trained:
        supervisor.conclude(ended, is_undone=True)
        undo.apply()
        raise UserError(ended.error)
    stopped_by_user = run.stop_request.exists()
    supervisor.conclude(ended, is_undone=False)
    if not run.exists():
        raise RunError(f"{run.shown} was moved or deleted as it ran. Resume it where it is now.")
    return Supervised(ended.state, ended.exit_code, stopped_by_user)


class _Folds:
    """Supervises each fold in turn, and shows their progress as that of their parent."""

    def __init__(self, parent: Supervisor, launcher: Launcher) -> None:
        self.parent, self.launcher, self.status = parent, launcher, parent.record.status
        self._steps_before = 0

    def train(self) -> Ended | None:
        """Returns the parent's end if a fold has failed or stopped. Finished ones are skipped."""
        count = self.parent.config.folds
        for index in range(count):
            fold = self.parent.run.fold(index)
            self.parent.say(f"\nFold {index} (of 0 to {count - 1})")
            try:
                with claim(fold):
                    self._train_fold(admit(self._config_of(index), fold), fold)
            except UserError as error:
                return Ended("failed", 2, str(error))
            if (ending := fold.status()).state == "failed":
                return Ended("failed", ending.exit_code or 1, f"Fold {index}: {ending.error}")
            if ending.state == "stopped":
                return Ended("stopped", ending.exit_code or 1)
            self._steps_before += ending.step
        self.status.step = self.status.total_steps = self._steps_before
        self.parent.note_training()
        return None

    def _config_of(self, index: int) -> RunConfig:
        config = self.parent.config
        return config.model_copy(
            update={
                "data": config.data.model_copy(update={"fold": index}),
                "refit": config.refit and index == config.folds - 1,  # the model that is kept
                "run_dir": str(self.parent.run.fold(index).path),
                "run_name": fold_name(self.status.name, index),
            }
        )

    def _train_fold(self, config: RunConfig, fold: RunDir) -> None:
        console, on_host = _FoldConsole(self.parent), self.parent.on_host
        if sentence := why_nothing_is_left(config, fold):
            refuse_changed_data(self.launcher, config, fold)
            console.say(sentence)
            return
        plan = self.launcher.plan(config, fold)
        parent = Parent(id=self.status.id, name=self.status.name)
        undo = record_attempt(fold, config, plan.hardware, parent, on_host=on_host)
        watcher = ChildWatcher(self._on_status, self.parent.watcher, self.parent.is_due_to_stop)
        supervise(fold, plan, self.launcher, watcher, console, undo=undo, on_host=on_host)

    def _on_status(self, fold: dict[str, Any]) -> None:
        status = self.status
        if fold["total_steps"] and fold["state"] == "running":
            self.parent.note_training()
            self.parent.run.drop_result()
            status.step, status.epoch = self._steps_before + fold["step"], fold["epoch"]
            status.total_steps = self._steps_before + fold["total_steps"]
        if fold["checkpoint_step"] is not None:
            status.checkpoint_step = self._steps_before + fold["checkpoint_step"]
            status.step = max(status.step, status.checkpoint_step)
        self.parent.keep_records()


class _FoldConsole(Console):
    """A fold's lines also go into its parent's log."""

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
