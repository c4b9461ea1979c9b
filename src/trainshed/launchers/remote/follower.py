"""The user's end of a remote run: it shows the log, passes on a stop, and mirrors."""

import signal
import time
from contextlib import closing

from trainshed.config.secrets import scrubber
from trainshed.errors import RunError
from trainshed.launchers.remote.job import Interrupted, Unreachable, job_of
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Progress
from trainshed.runs.status import Status
from trainshed.supervisor.console import Console, Watcher
from trainshed.supervisor.record import update_status
from trainshed.tracking.mirror import END, FOLLOW, Mirror

LOOK_SECONDS = 1


class LogReader:
    """Shows the lines that a log gains."""

    def __init__(
        self, run: RunDir, console: Console, *, from_start: bool = False, quiet: bool = False
    ) -> None:
        self.log, self.console, self.quiet = run.log, console, quiet
        self._shown = 0 if from_start or not run.log.exists() else run.log.stat().st_size

    def show(self) -> None:
        if self.log.exists() and not self.quiet:
            with self.log.open("rb") as file:
                file.seek(self._shown)
                *lines, _ = file.read().split(b"\n")
            for line in lines:
                self._shown += len(line) + 1
                text = scrubber()(line.decode(errors="replace"))
                self.console.say(text, warning=text.startswith("Warning: "))


class Follower:
    """The caller holds the run's lock. With `stops=False`, a signal only ends the following."""

    def __init__(
        self, run: RunDir, watcher: Watcher, reader: LogReader, *, stops: bool = True
    ) -> None:
        self.run, self.watcher, self.reader, self.stops = run, watcher, reader, stops
        self.console, self.config = reader.console, run.config()
        self.job = job_of(run)
        self.job.interrupted = self._is_leaving
        self.mirror = Mirror(run) if self.config.mlflow.enabled else None
        self._mirrored: dict[RunDir, None] = {}  # the run, then its folds
        self._cut_off_at: float | None = None

    def follow(self) -> int:
        """Until the job has ended, or the user leaves. Returns the exit code."""
        try:
            with closing(self):
                if self.mirror:
                    self.mirror.warm_up()
                while self._look():
                    self._pause()
        except Interrupted:
            return 128 + (self.watcher.signum or signal.SIGTERM)
        status = self.run.status()
        if status.state == "stopped" and self.watcher.wants_stop:
            return 128 + self.watcher.wants_stop
        return 1 if status.exit_code is None else status.exit_code

    def catch_up(self) -> bool:
        """Fetch what there is now. Returns whether the job is still at work."""
        with closing(self):
            active = self.job.look(thoroughly=True)
            self._report(active)
        return active

    def _is_leaving(self) -> bool:
        """A closed terminal is no reason to stop a job on another machine."""
        watcher = self.watcher
        return (
            watcher.impatient
            or watcher.signum == signal.SIGHUP
            or (bool(watcher.wants_stop) and not self.stops)
        )

    def _wants_stop(self) -> bool:
        return bool(self.watcher.wants_stop) or self.run.stop_request.exists()

    def _pause(self) -> None:
        wanted, until = self._wants_stop(), time.monotonic() + LOOK_SECONDS
        while time.monotonic() < until and self._wants_stop() == wanted:
            time.sleep(0.1)

    def _look(self) -> bool:
        if self._is_leaving():
            raise Interrupted
        stopping = self._wants_stop()
        try:
            if stopping:
                self.job.stop()
            active = self.job.look()
        except Unreachable as error:
            self._tolerate(error, stopping=stopping)
            return True
        if self._cut_off_at is not None:
            self._cut_off_at = None
            self.console.say(f"{self.job.remote.host} answers again.")
        self._report(active)
        return active

    def _tolerate(self, error: Unreachable, *, stopping: bool) -> None:
        if self._cut_off_at is None:
            self._cut_off_at = time.monotonic()
            self.console.say(f"Warning: {error} The job goes on; trying again.", warning=True)
        elif stopping or time.monotonic() - self._cut_off_at > self.job.patience:
            raise RunError(f"{error}\n{self.job.advice(stopping=stopping)}")

    def _report(self, active: bool) -> None:
        if not active:
            for file in (self.run.remote_file, self.run.stop_request):
                file.unlink(missing_ok=True)
        status = self.run.status()
        self.reader.show()
        for line in self.job.news():
            self.console.say(line)
        if (status.step or status.total_steps) and status.state == "running":
            epochs = self.config.epochs if self.config.model else 0
            total = status.total_steps or 0  # unknown for a stream, or without a limit
            self.console.show(Progress(status.step, total, status.epoch, epochs, None, None))
        self._keep_mirroring(status)
        self.watcher.tell(status.model_dump(mode="json") | {"dir": self.run.path})

    def _keep_mirroring(self, status: Status) -> None:
        # Not before the batch size is known, since MLflow's params cannot change.
        due = self.run.has_begun() or (status.state in ("failed", "lost") and not self.run.remote())
        if not (self.mirror and due) or is_refused(self.run):
            return
        self.mirror.start()
        self._mirrored.setdefault(self.run)
        for fold in map(self.run.fold, range(self.config.folds)):
            if fold not in self._mirrored and fold.has_begun():
                self.mirror.warm_up().tell(FOLLOW, fold)
                self._mirrored.setdefault(fold)
        self._show_news(self.mirror)

    def _show_news(self, mirror: Mirror) -> None:
        for line in mirror.news():
            self.console.say(f"Warning: {line}", warning=True)

    def close(self) -> None:
        self.console.close()
        self.job.close()
        if self.mirror and self._mirrored:
            for fold in list(self._mirrored)[1:]:
                self.mirror.warm_up().tell(END, fold)
            self.mirror.finish(give_up=lambda: self.watcher.impatient)
            self._show_news(self.mirror)
            if not self.run.remote():  # until then, status.json may be the job's to write
                update_status(self.run, mlflow_run_id=self.mirror.run_id)
        elif self.mirror:
            self.mirror.close()


def is_refused(run: RunDir) -> bool:
    """Whether the job found bad input before it trained."""
    return not run.remote() and run.status().exit_code == 2 and not run.has_begun()
