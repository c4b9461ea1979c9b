"""The supervisor or follower of a run with `detach=true`. It inherits the command's lock."""

import os
import sys
from pathlib import Path


def main(path: Path, descriptor: int) -> int:
    plan = sys.stdin.read()
    if os.fork():  # the command waits for the parent alone, so it returns at once
        return 0

    from trainshed.launchers.console import Console
    from trainshed.launchers.launch import supervisor_for
    from trainshed.launchers.plan import Plan
    from trainshed.launchers.remote.follower import Follower, LogReader
    from trainshed.launchers.watching import Watcher
    from trainshed.runs.directory import RunDir
    from trainshed.runs.lock import Lock

    run, watcher = RunDir(path), Watcher()
    with Lock(descriptor), watcher.catching_signals():
        if not plan:
            return Follower(run, watcher, LogReader(run, Console()), stops=False).follow()
        supervisor = supervisor_for(run, Plan.model_validate_json(plan), watcher)
        ended = supervisor.supervise()
        supervisor.conclude(ended)
    return ended.exit_code


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
