"""Watch one attempt from start to end: its output, its status, a stop, and the mirror."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.hardware.usage import usage
from trainshed.launchers.console import Console, describe
from trainshed.launchers.executor import Process
from trainshed.launchers.plan import Plan, has_arrived
from trainshed.launchers.record import Record
from trainshed.launchers.watching import Watcher
from trainshed.runs import events
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Event
from trainshed.runs.metrics import append_row
from trainshed.runs.stopping import STOP_SIGNALS, StopRequest, handling
from trainshed.tracking.mirror import Mirror

POLL_SECONDS = 0.1
STATUS_SECONDS = 1
USAGE_SECONDS = 5
QUIET_SECONDS = 15  # a log gets a line of progress after this long without one


class Timer:
    def __init__(self, seconds: float, first: float | None = None) -> None:
        self._seconds = seconds
        self._due = time.monotonic() + (seconds if first is None else first)

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds

    def rings(self) -> bool:
        if ringing := time.monotonic() >= self._due:
            self.restart()
        return ringing


class Supervisor:
    def __init__(
        self, run: RunDir, plan: Plan, watcher: Watcher, console: Console | None = None
    ) -> None:
        self.run, self.plan, self.watcher = run, plan, watcher
        self.config, self.record = run.config(), Record(run)
        self.console = console or Console(bar=not plan.in_process)
        # A run that was sent here is mirrored by its follower at home.
        self.mirror = Mirror(run) if self.config.mlflow.enabled and not has_arrived() else None
        self.stop = StopRequest()
        self.trained = False
        self._ended: Ended | None = None
        self._status_timer, self._quiet_timer = Timer(STATUS_SECONDS), Timer(QUIET_SECONDS)
        self._usage_timer = Timer(USAGE_SECONDS, first=1)
        self._deadline = time.monotonic() + (self.config.launcher.timeout or math.inf)

    def supervise(self) -> Ended:
        """Run the worker to its end. The caller then calls `conclude` or `discard`."""
        self._begin()
        return self._work()

    def _work(self) -> Ended:
        try:
            exit_code = self._work_here() if self.plan.in_process else self._work_in_child()
        finally:
            self.console.close()
        return self._judge(exit_code)

    def conclude(self, ended: Ended) -> None:
        self.record.close(ended)
        # A stop before there is anything to show does not wait for a store to be created.
        if self.mirror and (ended.state != "stopped" or self.run.has_begun()):
            self.mirror.finish(give_up=lambda: self.watcher.impatient)
            self._look_at_mirror()
        elif self.mirror:
            self.mirror.close()
        self._save_status()

    def discard(self, ended: Ended) -> None:
        """In place of `conclude`, for an attempt that is about to be undone."""
        self.record.close(ended)
        if self.mirror:
            self.mirror.close()

    def _begin(self) -> None:
        if self.mirror:
            self.mirror.warm_up()
        self._save_status()
        status, hardware = self.record.status, self.plan.hardware
        self.record.log(f"--- attempt {status.attempt}, {status.heartbeat:%Y-%m-%d %H:%M:%S} UTC")
        self.console.say(f"Run: {self.run.shown}")
        if self.plan.reason and self.config.data.settings.get("fold") is None:
            self._say(self.plan.reason)
        if self.plan.packages:
            self.record.provenance.attempts[-1].packages = self.plan.packages
            self.record.save_provenance()
        if self.config.model and not self.config.folds:  # each fold says this for itself
            for note in hardware.notes:
                self._say(note, warning=True)
            self._say(
                f"Hardware: {hardware.actual}, {hardware.devices} x {hardware.threads} threads, "
                f"{hardware.precision}, batch {hardware.batch_size} "
                f"(micro-batch {hardware.micro_batch_size})."
            )

    def _work_in_child(self) -> int | None:
        process = Process(self.plan)
        grace: Timer | None = None
        reminder = Timer(1, first=0)  # a rank may not have existed at the first signal
        try:
            while process.exit_code is None:
                self._hear(process.read_lines(POLL_SECONDS))
                self._tick()
                if self.stop.signum and not self._ended and reminder.rings():
                    process.ask_to_stop()
                if self.stop.signum or self._ended:
                    grace = grace or Timer(self.config.launcher.grace)
                    if grace.rings() or self.watcher.impatient:
                        self._say("The worker has not ended; killing it.", warning=True)
                        break
        finally:
            rest = process.close()
        self._hear(rest)
        return process.exit_code

    def _work_here(self) -> int:
        from trainshed.worker.outcome import outcome_of
        from trainshed.worker.work import work

        def work_until_signalled() -> None:
            with handling(STOP_SIGNALS, self.stop.at_once):
                work(self.run, self._on, self.stop)

        with _environment(self.plan.env), self._ticking():
            ended = outcome_of(work_until_signalled, self._on)
        if not self.wants_stop():  # the worker took the signal, and a sweep must hear of it
            self.watcher.signum = self.stop.signum
        return ended.exit_code

    @contextmanager
    def _ticking(self) -> Iterator[None]:
        done = threading.Event()

        def tick_until_done() -> None:
            while not done.wait(POLL_SECONDS):
                self._tick()

        thread = threading.Thread(target=tick_until_done, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _hear(self, lines: list[str]) -> None:
        for text, event in map(events.split_line, lines):
            if text or not event:
                self.record.log(text)
                # What follows a stop or a reported failure is torchrun's account of it.
                if not (self.stop.signum or (self._ended and self._ended.exit_code)):
                    self.console.say(self.record.scrub(text))
            if event:
                self._on(event)

    def _on(self, event: Event) -> None:
        status, provenance = self.record.status, self.record.provenance
        match event:
            case events.Said() if not (self._ended and self._ended.state == "failed"):
                self._say(event.text, warning=event.warning)
            case events.DataReady():
                provenance.data = event.data
                self.record.save_provenance()
            case events.HardwareChanged():
                provenance.attempts[-1].hardware |= event.hardware
                self.record.save_provenance()
            case events.Checkpointed():
                status.checkpoint_step = status.step = event.step
            case events.Progress():
                self._on_progress(event)
            case Ended() if not self._ended or self._ended.state != "failed":
                self._ended = event  # the first failure is the cause; other ranks only echo it

    def _on_progress(self, progress: events.Progress) -> None:
        status = self.record.status
        status.step, status.total_steps = progress.step, progress.total_steps
        status.epoch = progress.epoch
        self._note_training()
        self.console.show(progress)
        if self._quiet_timer.rings():
            self.record.log(describe(progress))
            if not self.console.has_bar:
                self.console.say(describe(progress))

    def _note_training(self) -> None:
        """From here on the attempt counts: it can no longer be refused and undone."""
        if not self.trained:
            self.trained = True
            if self.mirror:
                self.mirror.start()

    def wants_stop(self) -> int:
        due = self.run.stop_request.exists() or time.monotonic() > self._deadline
        return self.watcher.wants_stop or signal.SIGTERM * due

    def _tick(self) -> None:
        if not self.stop.signum and (signum := self.wants_stop()):
            self.stop.ask(signum)
            if time.monotonic() > self._deadline:
                self._say(f"launcher.timeout={self.config.launcher.timeout:g} has passed.")
            at_hand = " Ctrl-C again kills the worker." * (not has_arrived())
            self._say(f"Stopping at the next step.{at_hand}")
        self._keep_records()

    def _keep_records(self) -> None:
        if self._status_timer.rings():
            self._look_at_mirror()
            self._save_status()
        if self.trained and self._usage_timer.rings():
            status = self.record.status
            seconds = int(time.time() - status.created.timestamp())
            with suppress(OSError):
                values = usage(self.plan.hardware.gpus, self.run.path)
                append_row(self.run.metrics, status.attempt, seconds, values)

    def _look_at_mirror(self) -> None:
        if self.mirror:
            status = self.record.status
            status.mlflow_run_id = self.mirror.run_id or status.mlflow_run_id
            for line in self.mirror.news():
                self._say(line, warning=True)

    def _save_status(self) -> None:
        self.record.save_status()
        self.watcher.tell(self.record.status.model_dump(mode="json") | {"dir": self.run.path})

    def _say(self, text: str, *, warning: bool = False) -> None:
        text = self.record.scrub(f"Warning: {text}" if warning else text)
        self.record.log(text)
        self.console.say(text, warning=warning)
        self._quiet_timer.restart()

    def _judge(self, exit_code: int | None) -> Ended:
        """A run is finished when its result exists, whatever the process says."""
        ended, signum = self._ended, self.stop.signum or self.watcher.wants_stop
        if ended and ended.state == "finished" and self.run.result_file.exists():
            return ended
        if ended and ended.state == "failed":
            return ended
        if signum:
            return Ended("stopped", 128 + signum)
        if ended and ended.state == "stopped":
            return ended
        if exit_code in (-signal.SIGINT, -signal.SIGTERM):
            return Ended("stopped", 128 - exit_code)
        if exit_code == -signal.SIGKILL:
            return Ended("failed", 1, "The worker was killed, perhaps for want of memory.")
        return Ended("failed", 1, f"The worker ended with code {exit_code} and no result.")


@contextmanager
def _environment(more: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in more}
    os.environ.update(more)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
