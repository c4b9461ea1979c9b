"""Two Prefect tasks: one writes a training config, and one runs it under any launcher.

>>> run_training(write_training_config("model=tft", epochs=5))
"""

import itertools
import json
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import yaml

from trainshed.api import Run, as_words
from trainshed.config.compose import Composer
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import scrubber
from trainshed.config.validation import validate
from trainshed.errors import RunError, UserError, how_to_install
from trainshed.files.atomic import write_atomically
from trainshed.launchers.control import as_single_run
from trainshed.launchers.submit import submit
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import local_path, new_folder, outputs_folder, short_digest, slug
from trainshed.supervisor.claim import folder_for, name_of
from trainshed.supervisor.console import Console, Watcher

# Prefect reports its import unless told not to. A variable that the user has set keeps its value.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
try:
    from prefect import get_client, get_run_logger, task
    from prefect.cache_policies import NO_CACHE
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.exceptions import CancelledRun
    from prefect.task_runners import ThreadPoolTaskRunner
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"trainshed.prefect needs {error.name}. {how_to_install('prefect')}", name=error.name
    ) from None

__all__ = ["run_training", "write_training_config"]

TAIL_LINES = 30
POLL_SECONDS = 0.5
POLLS_A_REQUEST = 10  # to the server, for the flow's state
Override = str | Mapping[str, Any]


@task(cache_policy=NO_CACHE)
def write_training_config(
    *overrides: Override,
    path: str | Path | None = None,
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Path:
    """Compose and check a config, from the arguments of `trainshed.train`, and write it to `path`.

    A secret is written as a reference to an environment variable.
    """
    extra = (local_path(config_dir, "config_dir"),) if config_dir else ()
    config = Composer(extra=extra).config(as_words(*overrides, settings))
    default = new_folder("configs", name_of(config)) / "config.yaml"
    file = local_path(path or default, "path")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, yaml.safe_dump(config.dump(), sort_keys=False, allow_unicode=True))
    return file


def _unless_cancelled(task: object, task_run: object, state: Any) -> bool:
    return not isinstance(state.data, CancelledRun)


@task(cache_policy=NO_CACHE, retry_condition_fn=_unless_cancelled)
def run_training(config: str | Path, *overrides: Override, **settings: Any) -> Run:
    """Train the config to its end. A retry of the task or of its flow resumes the same run.

    A run that fails or is stopped raises `RuntimeError` with the end of its log. Bad config or
    input raises `ValueError`. A cancelled flow stops the run with a checkpoint.
    """
    flow_ends = _CancelAll.watch()
    chosen = _read(local_path(config, "config"), as_words(*overrides, settings))
    if chosen.dry_run or chosen.detach:
        raise UserError("A task waits for its run. Leave out dry_run=true and detach=true.")
    chosen = chosen.model_copy(update={"run_dir": chosen.run_dir or str(_folder(chosen))})
    run = folder_for(chosen)
    cancelled = _train(chosen, run, flow_ends)
    if (status := run.status()).state == "finished":
        return Run(run.path, status.state, run.result())
    if cancelled:
        raise CancelledRun(f"{run.shown} was stopped. Continue it with: {run.command('resume')}")
    tail = "\n".join(_Log(run).news()[-TAIL_LINES:])
    how = "failed" if status.state == "failed" else f"is {status.state}"
    how += f": {status.error}" if status.error else "."
    raise RunError(scrubber()(f"{run.shown} {how}\nThe end of its log:\n{tail}"))


def _read(file: Path, words: list[str]) -> RunConfig:
    try:
        tree = yaml.safe_load(file.read_text(encoding="utf-8"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"{file} cannot be read: {str(error).splitlines()[0]}") from None
    if not isinstance(tree, dict) or "hardware" not in tree:
        raise UserError(f"{file} is no whole config. Write it with write_training_config.")
    return as_single_run(Composer().amend(validate(RunConfig, tree), words))


def _folder(config: RunConfig) -> Path:
    """The same for each retry within a flow run, and another for other settings."""
    flow, own = FlowRunContext.get(), TaskRunContext.get()
    assert own, "the function of a task was called outside Prefect"
    owner = flow.flow_run if flow and flow.flow_run else own.task_run
    digest = short_digest(json.dumps([str(owner.id), config.dump()]), 10)
    return outputs_folder() / "runs" / f"{slug(name_of(config))}-{digest}"


def _train(config: RunConfig, run: RunDir, flow_ends: threading.Event) -> bool:
    """Submit in a thread, where Prefect's signals and timeouts cannot cut a checkpoint short.

    Returns whether the flow was cancelled.
    """
    logger, stop, relay = get_run_logger(), threading.Event(), _Relay(run)
    with ThreadPoolExecutor(1) as pool:
        submitted = pool.submit(submit, config, Watcher(event=stop), console=relay)
        try:
            for poll in itertools.count(1):
                ended = wait([submitted], POLL_SECONDS).done  # first, so that no line is missed
                for line in relay.news():
                    log = logger.warning if line.startswith("Warning: ") else logger.info
                    log("%s", line)
                asks_server = poll % POLLS_A_REQUEST == 0 and not stop.is_set()
                if flow_ends.is_set() or (asks_server and _is_cancelled_on_server()):
                    stop.set()
                if ended:
                    break
        except BaseException:
            stop.set()  # leaving the pool waits for the checkpoint
            raise
    submitted.result()
    return stop.is_set()


class _CancelAll:
    """Takes the place of a task runner's `cancel_all`, which a flow calls however it ends.

    A submitted task gets no signal, and after one the server hears nothing until the task is over.
    """

    _installing = threading.Lock()

    def __init__(self, cancel_all: Callable[[], None]) -> None:
        self._cancel_all, self.called = cancel_all, threading.Event()

    def __call__(self) -> None:
        self.called.set()
        self._cancel_all()

    @classmethod
    def watch(cls) -> threading.Event:
        """Each flow run has a runner of its own, so no other flow is affected."""
        runner = (flow := FlowRunContext.get()) and flow.task_runner
        if not isinstance(runner, ThreadPoolTaskRunner):
            return threading.Event()
        with cls._installing:
            if not isinstance(watched := runner.cancel_all, cls):
                runner.cancel_all = watched = cls(watched)  # type: ignore[method-assign]
        return watched.called


def _is_cancelled_on_server() -> bool:
    if (flow := FlowRunContext.get()) and flow.flow_run:
        with suppress(Exception):  # a server that is down is no reason to stop training
            state = get_client(sync_client=True).read_flow_run(flow.flow_run.id).state
            return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False


class _Relay(Console):
    """The run's log, and what a launcher says besides: that a job waits, or a host is silent."""

    def __init__(self, run: RunDir) -> None:
        super().__init__(bar=False)
        self._folder, self._log = f"{run.path}/", _Log(run)
        self._said: SimpleQueue[str] = SimpleQueue()
        self._logged = set(self._log.news())  # by earlier attempts

    def say(self, text: str, *, warning: bool = False) -> None:
        self._said.put(text)

    def news(self) -> list[str]:
        # A line is logged before it is said, so the log is read second.
        said = "\n".join(self._said.get() for _ in range(self._said.qsize()))
        self._logged.update(lines := self._log.news())
        others = scrubber()(said).replace(self._folder, "").splitlines()
        return list(filter(None, [*(line for line in others if line not in self._logged), *lines]))


class _Log:
    def __init__(self, run: RunDir) -> None:
        self._path, self._read = run.log, 0

    def news(self) -> list[str]:
        """The whole lines since the last call."""
        with suppress(OSError), self._path.open("rb") as log:
            log.seek(self._read)
            whole = b"".join(log.read().rpartition(b"\n")[:2])
            self._read += len(whole)
            return whole.decode(errors="replace").splitlines()
        return []
