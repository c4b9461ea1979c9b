"""What the launcher runs on a node: `python -m ... VERB FOLDER`, with JSON in and out.

A node besides the head has no run directory: its folder holds the config and its agent's log.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.hardware.network import listening_only_on
from trainshed.hardware.probe import probe
from trainshed.launchers.cluster.facts import Question, find_facts, require_way
from trainshed.launchers.local import PYTHON, choose_for
from trainshed.launchers.plan import Plan
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, split_line
from trainshed.runs.lock import Lock
from trainshed.runs.nodes import this_node

AGENT = "trainshed.worker.agent"
PID_FILE = "agent.pid"


def agent_plan(config: RunConfig, run: RunDir) -> Plan:
    node, hardware = this_node(), choose_for(config, run, probe())
    assert node
    node = node.model_copy(update={"processes": hardware.devices})
    interface = os.environ["GLOO_SOCKET_IFNAME"]  # the launcher's choice, in place of loopback
    return Plan(
        launcher="cluster",
        hardware=hardware,
        regroups=True,
        command=[*PYTHON, "-m", AGENT, str(run.path)],
        env=hardware.environment() | node.environment() | listening_only_on(interface),
    )


def facts(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    return find_facts(folder, Question(**request)).model_dump()


def reach(_: Path, peers: dict[str, int]) -> None:
    for address, port in peers.items():
        require_way(address, port)


def checksums(folder: Path, _: object = None) -> dict[str, str]:
    found = {}
    for path in filter(Path.is_file, sorted(folder.glob("[!.]*"))):
        with path.open("rb") as file:
            found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def install(folder: Path, config: dict[str, Any]) -> None:
    """Make ready for a new attempt."""
    end(folder)
    run = RunDir(folder)
    run.write_config(validate(RunConfig, config))
    run.log.unlink(missing_ok=True)


def tend(folder: Path, env: dict[str, str]) -> dict[str, Any]:
    """Start the agent, unless it runs or has ended for a reason that would come again."""
    run = RunDir(folder)
    if not (lock := Lock.acquire(run.lock_file)):
        return {}
    with lock:
        if (ended := _ending(run)) and ended.state != "stopped":
            return {"error": ended.error}
        again = run.log.exists()
        os.environ.update(env)
        _start(agent_plan(run.config(), run), run, lock)
    return {"restarted": again}


def _ending(run: RunDir) -> Ended | None:
    lines = run.log.read_text(errors="replace").split("\n") if run.log.exists() else []
    endings = [event for _, event in map(split_line, lines) if isinstance(event, Ended)]
    return endings[-1] if endings else None


def _start(plan: Plan, run: RunDir, lock: Lock) -> None:
    with run.log.open("ab") as log:
        agent = subprocess.Popen(
            plan.command,
            env=os.environ | plan.env | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.descriptor],  # so the lock is held for as long as the agent lives
            start_new_session=True,
        )
    write_atomically(run.path / PID_FILE, str(agent.pid))


def end(folder: Path, _: object = None) -> None:
    """Its workers die with it. They hold nothing: only the head saves."""
    run = RunDir(folder)
    if run.is_live():
        with suppress(ProcessLookupError, FileNotFoundError):
            os.kill(int((folder / PID_FILE).read_text()), signal.SIGKILL)
        with Lock.acquire(run.lock_file, wait=10) or nullcontext():
            pass  # it is gone


VERBS: dict[str, Callable[[Path, Any], object]] = {
    verb.__name__: verb for verb in (facts, reach, checksums, install, tend, end)
}


def main(verb: str, folder: str) -> int:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        print(json.dumps(VERBS[verb](Path(folder), json.load(sys.stdin))))
    except UserError as error:
        print(error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
