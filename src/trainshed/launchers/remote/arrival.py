"""What the ssh launcher runs on its host: `python -m ... start|notice|vacate RUN_DIR`."""

import json
import os
import sys
import time
from pathlib import Path

from trainshed.config.schema import RunConfig
from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir


def start(run: RunDir) -> None:
    from trainshed.launchers.launch import launch
    from trainshed.launchers.plan import ARRIVED
    from trainshed.launchers.watching import Watcher

    request = json.load(sys.stdin)
    os.environ.update(request["env"] | {ARRIVED: "1"})
    config = validate(RunConfig, request["config"])
    run.write_config(config)  # with this machine's paths
    launch(config.model_copy(update={"run_dir": str(run.path), "detach": True}), Watcher())


def vacate(run: RunDir) -> None:
    """Stop a job that was given up while its host was out of reach."""
    while run.is_live():
        run.stop_request.touch()
        time.sleep(0.2)


def main(verb: str, path: str) -> int:
    try:
        {"start": start, "notice": RunDir.notice_loss, "vacate": vacate}[verb](RunDir(Path(path)))
    except UserError as error:
        print(error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
