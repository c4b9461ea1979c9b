"""One launch of one trial, in a thread of its own."""

import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from trainshed.config.secrets import scrubber
from trainshed.errors import RunError, UserError
from trainshed.files.atomic import DISK_FULL, is_disk_full
from trainshed.launchers.console import Console
from trainshed.launchers.launch import launch
from trainshed.launchers.watching import Watcher
from trainshed.runs.status import Parent
from trainshed.sweeps.agenda import Planned
from trainshed.sweeps.curves import Curve
from trainshed.sweeps.slots import Slot
from trainshed.sweeps.sweep import Sweep


class Attempt:
    def __init__(
        self,
        sweep: Sweep,
        trial: Planned,
        slot: Slot,
        watcher: Watcher,
        warn: Callable[[str], None],
    ) -> None:
        self.trial, self.slot, self.run = trial, slot, sweep.run_of(trial)
        self.curve = Curve(self.run, has_folds=bool(trial.config.folds))
        self.losses: list[float] = []
        self.status: dict[str, Any] = {}  # status.json, as last told
        self.refusal: str | None = None  # why the launch raised
        self.watcher = _TrialWatcher(self.status.update, watcher)
        self.watcher.pruned = sweep.is_pruned(trial)
        self._config = slot.assign(sweep.config_of(trial))
        self._parent = Parent(id=sweep.record.id, name=sweep.record.name)
        self._console = Console(bar=False) if slot.in_process else _WarningsOnly(warn)

    def start(self, on_end: Callable[["Attempt"], None]) -> None:
        def launch_and_tell() -> None:
            try:
                self._launch()
            finally:
                on_end(self)

        if self.slot.in_process:  # signals and breakpoint() need the main thread
            launch_and_tell()
        else:
            threading.Thread(target=launch_and_tell, daemon=True).start()

    @property
    def has_steps_left(self) -> bool:
        total = self.status.get("total_steps") or 0
        return max(self.status.get("step", 0), self.curve.last_step) < total

    def _launch(self) -> None:
        try:
            launch(self._config, self.watcher, self._parent, self._console)
        except Exception as error:  # whatever befalls one trial, the others go on
            known = isinstance(error, UserError | RunError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            self.refusal = DISK_FULL if is_disk_full(error) else scrubber()(reason)


class _TrialWatcher(Watcher):
    """The sweep's watcher keeps the signals, and a stop of the sweep stops the trial."""

    def __init__(self, on_status: Callable[[dict[str, Any]], None], sweep: Watcher) -> None:
        super().__init__(on_status)
        self._sweep, self.pruned = sweep, False

    @property
    def wants_stop(self) -> int:
        self.signum, self.impatient = self.signum or self._sweep.signum, self._sweep.impatient
        return self._sweep.wants_stop or signal.SIGTERM * self.pruned

    def catching_signals(self) -> AbstractContextManager[None]:
        return nullcontext()


class _WarningsOnly(Console):
    """The rest of a trial's output is in its train.log."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(bar=False)
        self._warn = warn

    def say(self, text: str, *, warning: bool = False) -> None:
        if warning:
            self._warn(text)
