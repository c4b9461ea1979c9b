"""Checks before a run starts. Those that need torch run in a short process of their own."""

import glob
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trainshed.config.paths import is_here, is_project, local_paths
from trainshed.config.schema import RunConfig
from trainshed.contract.launcher import Isolating, Launcher, Sending
from trainshed.errors import RunError, UserError, suggest
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Said, split_line
from trainshed.runs.inputs import input_paths, refuse_changed_files, require_work_dir
from trainshed.runs.provenance import Data
from trainshed.supervisor.process import WORKER

DataCheck = Literal["skip", "read", "cache"]  # "read" prepares the data without writing a file


def data_so_far(run: RunDir) -> Data | None:
    return run.provenance().data if run.has_begun() else None


def check_configs(
    launcher: Launcher, configs: Sequence[RunConfig], data: DataCheck, before: Data | None = None
) -> None:
    """Have a worker check the models and the data. Data other than `before` is refused."""
    here = [*WORKER, "--check"]
    command = launcher.check_command(configs, here) if isinstance(launcher, Isolating) else here
    if command is None:
        return
    travels = isinstance(launcher, Sending) and launcher.has_own_files
    if travels:
        paths = (path for config in configs for path in local_paths(config))
        # The host prepares its own cache, and may hold data that this machine has not.
        if (data == "cache" and not before) or not all(map(is_here, paths)):
            data = "skip"
    request = {
        "configs": [config.dump() for config in configs],
        "data": data,
        "travels": travels,
        "before": before.model_dump() if before else None,
    }
    done = subprocess.run(
        command,
        input=json.dumps(request),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    lines = [split_line(line) for line in done.stdout.split("\n")]
    for _, event in lines:
        if isinstance(event, Ended) and event.exit_code == 2:
            raise UserError(event.error)
    if done.returncode:
        output = "\n".join(event.text if isinstance(event, Said) else text for text, event in lines)
        raise RunError(f"{output}\nChecking the config failed with exit code {done.returncode}.")


def refuse_changed_data(launcher: Launcher, config: RunConfig, run: RunDir) -> None:
    """For a finished run, whose result must not pass for that of a file that has changed since."""
    if is_project(config):
        data, old, new = run.provenance().data, input_paths(run.config()), input_paths(config)
        gone = {key for key, path in new.items() if path == old.get(key) and not is_here(path)}
        files = data.files if data else {}
        refuse_changed_files(config, {key: files[key] for key in files.keys() - gone})
        return
    try:
        require_data(config)
    except UserError:
        if config.data == run.config().data:
            return  # a finished run does not need its data
        raise
    only_data = config.model_copy(update={"model": None, "trainer": {}, "callbacks": {}})
    check_configs(launcher, [only_data], "cache", run.provenance().data)


def require_data(config: RunConfig) -> None:
    """Refuse a plain path that does not exist. Globs and URLs are left to the reader."""
    if is_project(config):  # whose prepare_data may make any path
        require_work_dir(config)
        return
    text = config.data.settings.get("path")
    if not isinstance(text, str) or not text.startswith("/") or glob.has_magic(text):
        return
    if missing := [path for path in (Path(text), *Path(text).parents) if not path.exists()]:
        folder = missing[-1].parent
        names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
        hint = suggest(missing[-1].name, names, most=0)
        raise UserError(
            f"data.path={text} does not exist: {folder} has no {missing[-1].name}. {hint}".strip()
        )
