"""Check model and data configs in one short process, so that the supervisor never loads torch."""

import json
import subprocess
from collections.abc import Sequence
from typing import Literal

from trainshed.config.paths import is_here, local_paths
from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.launchers.local import PYTHON
from trainshed.launchers.plan import has_arrived, launcher_for
from trainshed.launchers.remote.job import Sender
from trainshed.runs.events import Ended, Said, split_line
from trainshed.runs.provenance import Data


def check(
    configs: Sequence[RunConfig],
    data: Literal["skip", "read", "cache"],
    before: Data | None = None,
) -> None:
    """`read` prepares the data without writing a file; data other than `before` is refused."""
    launcher = launcher_for(configs[0])[0]
    command: list[str] | None = [*PYTHON, "-m", "trainshed.worker", "--check"]
    if hasattr(launcher, "check_command"):  # its worker has other packages than this Python
        command = launcher.check_command(configs, command)
    if command is None:
        return
    travels = isinstance(launcher, Sender) and not has_arrived() and launcher.has_own_files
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
