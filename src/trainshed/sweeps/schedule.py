"""Keep every slot busy until the trials are done, or somebody asks for a stop."""

import queue
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.sweeps.agenda import Planned
from trainshed.sweeps.attempt import Attempt
from trainshed.sweeps.display import Display
from trainshed.sweeps.slots import Slot
from trainshed.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from trainshed.sweeps.search import Search

POLL_SECONDS = 0.5
STYLES = {"failed": "red", "pruned": "dim"}


@dataclass(frozen=True)
class Outcome:
    trial: Planned
    state: str  # finished, pruned, failed, stopped, or left running elsewhere
    detail: str = ""


class Scheduler:
    """Only the main thread touches the sweep's files; a trial's thread just launches it."""

    def __init__(
        self,
        sweep: Sweep,
        waiting: list[Planned],
        slots: list[Slot],
        watcher: Watcher,
        search: "Search | None",
    ) -> None:
        self.sweep, self.watcher, self.search = sweep, watcher, search
        self.display = Display(live=not slots[0].in_process)
        # Those that may still be running elsewhere first, so that they keep their places.
        self._waiting = sorted(waiting, key=lambda trial: not sweep.run_of(trial).remote())
        self._slots, self._running = slots, list[Attempt]()
        self._ended: queue.SimpleQueue[Attempt] = queue.SimpleQueue()
        self._benched: dict[str, str] = {}  # a host that refused, and the trial that it refused
        self._tried_twice: set[str] = set()
        left = {trial.folder for trial in waiting}
        self.outcomes = [
            Outcome(trial, "pruned" if sweep.is_pruned(trial) else "finished")
            for trial in sweep.agenda.trials
            if trial.folder not in left
        ]

    def run(self) -> None:
        try:
            while self._fill():
                with suppress(queue.Empty):
                    self._conclude(self._ended.get(timeout=POLL_SECONDS))
                self._watch()
        except BaseException:  # such as a full disk: the trials still get their checkpoints
            self.watcher.signum = self.watcher.signum or signal.SIGTERM
            for _ in self._running:
                self._ended.get()
            raise
        finally:
            self.display.close()

    def tally(self) -> str:
        counts = Counter(outcome.state for outcome in self.outcomes)
        counts["running"] = len(self._running)
        counts["not started"] = self.sweep.size - counts.total()
        return ", ".join(f"{count} {state}" for state, count in counts.items() if count > 0)

    def _fill(self) -> bool:
        """Returns whether any trial is running."""
        if RunDir(self.sweep.folder).stop_request.exists():
            self.watcher.signum = self.watcher.signum or signal.SIGTERM
        while not self.watcher.wants_stop and (free := self._free()) and (trial := self._next()):
            slot = _slot_for(self.sweep.run_of(trial), free)
            self.sweep.note_start(trial)
            if self.search:
                self.search.note_start(trial)
            attempt = Attempt(self.sweep, trial, slot, self.watcher, self.display.warn)
            self.display.started(attempt)
            attempt.start(self._ended.put)
            self._running.append(attempt)  # only now is it sure to report its end
        if self.watcher.wants_stop and self._running:
            self.display.warn("Stopping each trial at its next step. Ctrl-C again kills them.")
        return bool(self._running)

    def _free(self) -> list[Slot]:
        busy = {id(attempt.slot) for attempt in self._running}
        return [s for s in self._slots if id(s) not in busy and s.host not in self._benched]

    def _next(self) -> Planned | None:
        if self._waiting:
            return self._waiting.pop(0)
        return self.search.propose() if self.search else None

    def _watch(self) -> None:
        for attempt in self._running:
            attempt.losses = attempt.curve.read()
            worth_stopping = attempt.has_steps_left and not attempt.watcher.wants_stop
            if self.search and worth_stopping and self.search.is_hopeless(attempt.losses):
                self._mark(attempt.trial, pruned=True)
                attempt.watcher.pruned = True
        self.display.show(self._running, self.tally())

    def _mark(self, trial: Planned, *, pruned: bool) -> None:
        if (entry := self.sweep.entry(trial)) and entry.pruned != pruned:
            entry.pruned = pruned
            self.sweep.save_record()

    def _conclude(self, attempt: Attempt) -> None:
        self._running.remove(attempt)
        self.watcher.signum = self.watcher.signum or attempt.watcher.signum  # an in-process one's
        if self._moves_elsewhere(attempt):
            return
        outcome = _outcome(attempt)
        self._mark(attempt.trial, pruned=outcome.state == "pruned")
        if self.search:
            self.search.note_end(attempt.trial)
        self.outcomes.append(outcome)
        count = f"[{len(self.outcomes)}/{self.sweep.size}]"
        line = f"{outcome.state:<9} {attempt.trial.name}  {outcome.detail}  {count}"
        self.display.say(line, STYLES.get(outcome.state, ""))

    def _moves_elsewhere(self, attempt: Attempt) -> bool:
        """A host that is down would otherwise fail the whole queue, trial after trial."""
        host, folder = attempt.slot.host, attempt.trial.folder
        # One that is away may still be training, so no other host can take it.
        if not attempt.refusal or self.watcher.wants_stop or attempt.run.remote():
            return False
        if folder in self._tried_twice:  # so the fault is the trial's
            self._benched = {name: by for name, by in self._benched.items() if by != folder}
            return False
        if not {slot.host for slot in self._slots} - {host, *self._benched}:
            return False
        self._benched.setdefault(host, folder)
        self._tried_twice.add(folder)
        self._waiting.insert(0, attempt.trial)
        self.display.warn(f"Warning: going on without {host}. {attempt.refusal}")
        return True


def _slot_for(run: RunDir, free: list[Slot]) -> Slot:
    if not (away := run.remote()):
        return free[0]
    share = run.config().hardware.share
    return max(free, key=lambda slot: (slot.host == away.host, slot.share == share))


def _outcome(attempt: Attempt) -> Outcome:
    trial, run = attempt.trial, attempt.run
    if attempt.refusal:
        return Outcome(trial, "failed", attempt.refusal)
    if away := run.remote():
        return Outcome(trial, "left", f"running on {away.host}")
    if not run.exists():
        return Outcome(trial, "stopped", "before it began")
    if (status := run.status()).state == "finished":
        objective = (run.result() or {}).get("objective")
        return Outcome(trial, "finished", "" if objective is None else f"objective {objective:.5g}")
    if status.state in ("failed", "lost"):
        return Outcome(trial, "failed", status.error or "")
    state = "pruned" if attempt.watcher.pruned else "stopped"
    return Outcome(trial, state, f"at step {status.step:,}")
