"""An attempt's entries in the run directory: config, status, provenance and log."""

import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path

from trainshed.config.identity import identity
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.files.atomic import append, end_line, write_atomically
from trainshed.hardware.choice import Choice
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended
from trainshed.runs.outputs import index_run
from trainshed.runs.provenance import new_attempt
from trainshed.runs.recovery import write_origin
from trainshed.runs.status import Parent, Status, now
from trainshed.tracking.copies import files_changed_by_separating, separate_copy

RESERVE_BYTES = 64 * 1024


class Undo:
    """Puts a folder back as it was, after an attempt that was refused before it trained."""

    def __init__(self, run: RunDir, *, on_host: bool) -> None:
        self.run, kept = run, []
        if run.has_begun() or run.remote_file.exists():
            kept = [run.config_file, run.provenance_file, run.status_file, run.remote_file]
            kept += [run.origin_file, *([] if on_host else files_changed_by_separating(run))]
        self._contents = {path: path.read_bytes() for path in kept if path.exists()}
        self._absent = [p for p in kept if p.name == run.origin_file.name and not p.exists()]

    def apply(self) -> None:
        for path, content in self._contents.items():
            write_atomically(path, content)
        for path in self._absent:
            path.unlink(missing_ok=True)
        if not self._contents:
            _remove_files(self.run)


def record_queued(
    run: RunDir, config: RunConfig, parent: Parent | None, *, on_host: bool = False
) -> Undo:
    """Record that a run is about to start.

    A copied folder gets a new run id here, but never on a remote host.
    """
    undo = Undo(run, on_host=on_host)
    if not on_host:
        separate_copy(run, parent)
    if run.has_begun() or _holds(run, config):
        status = run.status()
    else:  # whatever is here never trained, and had other settings
        _remove_files(run, keep=(run.lock_file, run.status_file, run.stop_request))
        model = config.model.name if config.model else None
        status = Status(name=run.path.name, model=model, parent=parent)
    status.name = config.run_name or status.name
    status.state, status.error, status.exit_code = "queued", None, None
    status.host, status.pid, status.heartbeat = platform.node(), os.getpid(), now()
    run.write_status(status)
    run.write_config(config)
    if not on_host:
        write_origin(run, status)
    end_line(run.log)
    end_line(run.metrics)
    index_run(run)
    return undo


def record_attempt(
    run: RunDir,
    config: RunConfig,
    hardware: Choice,
    parent: Parent | None,
    *,
    on_host: bool = False,
) -> Undo:
    """Record a new attempt, on the machine that trains. The run keeps this batch size for life."""
    begun, sized = run.has_begun(), config
    if config.loader_batch_size == "auto":  # otherwise the user's loaders have their own
        sized = config.model_copy(update={"batch_size": hardware.batch_size})
    undo = record_queued(run, sized, parent, on_host=on_host)
    provenance = run.provenance()
    provenance.data = provenance.data if begun else None
    provenance.attempts.append(new_attempt(hardware.record(), config, provenance.attempts))
    run.write_provenance(provenance)
    update_status(run, attempt=len(provenance.attempts))
    if not on_host:
        run.remote_file.unlink(missing_ok=True)  # a job that was given up
    run.reserve.write_bytes(os.urandom(RESERVE_BYTES))  # random, or compression would shrink it
    return undo


def update_status(run: RunDir, **changes: object) -> None:
    run.write_status(run.status().model_copy(update=changes))


def _holds(run: RunDir, config: RunConfig) -> bool:
    if not run.exists() or not run.config_file.exists():
        return False
    if (stored := run.config()).batch_size == "auto":  # it was queued before a machine chose
        stored = stored.model_copy(update={"batch_size": config.batch_size})
    return identity(stored) == identity(config)


def _remove_files(run: RunDir, keep: tuple[Path, ...] = ()) -> None:
    for path in set(run.own_files()) - set(keep):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


class Record:
    """The supervisor's writes. None may fail the run, since a full disk fails them all."""

    def __init__(self, run: RunDir) -> None:
        self.run = run
        self.status, self.provenance = run.status(), run.provenance()
        self.status.state, self.status.pid = "running", os.getpid()
        self.scrub = scrubber()

    def portable(self, text: str) -> str:
        """Without secrets or the run's own path, so that the folder can move."""
        return self.scrub(text).replace(f"{self.run.path}/", "")

    def log(self, text: str) -> None:
        with suppress(OSError):
            append(self.run.log, self.portable(text) + "\n")

    def save_status(self) -> None:
        self.status.heartbeat = now()
        with suppress(OSError):
            if self.run.path.exists():  # a folder that was moved away is not made again
                self.run.write_status(self.status)

    def save_provenance(self) -> None:
        with suppress(OSError):
            self.run.write_provenance(self.provenance)

    def close(self, ended: Ended) -> None:
        for path in (self.run.reserve, self.run.stop_request):
            path.unlink(missing_ok=True)
        self.status.state = ended.state
        self.status.error = ended.error and self.portable(ended.error)
        self.status.exit_code = ended.exit_code
        reason = f": {ended.error}" if ended.error else "."
        self.log(f"{ended.state.capitalize()} at step {self.status.step}{reason}")
        self.save_status()  # last: a follower takes it to mean that every other file is whole
