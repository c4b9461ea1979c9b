"""What the launcher runs on a node: `python -m ... VERB FOLDER`, with JSON in and out.

A node besides the head has no run directory: its folder holds the config and its agent's log.
The verbs keep their names, since a job's follower may be of a later release than the job.
"""

import hashlib
import os
import platform
import shutil
import signal
import socket
import subprocess
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from trainshed.config.schema import RunConfig
from trainshed.config.validation import validate
from trainshed.contract.launcher import Plan
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.hardware.network import (
    Interface,
    interfaces,
    listening_only_on,
    require_private,
    source_address,
)
from trainshed.hardware.probe import probe
from trainshed.launchers.local import foresee_hardware
from trainshed.launchers.remote.entry_point import serve
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, split_line
from trainshed.runs.nodes import this_node
from trainshed.runs.status import Lock
from trainshed.supervisor.process import PYTHON

AGENT = "trainshed.distributed.agent"
PID_FILE = "agent.pid"


class NodeFacts(BaseModel):
    """What a node finds out about itself before a run."""

    versions: dict[str, str]
    cores: int
    memory_mib: int
    gpus: list[str]
    disk_free_mib: int
    address: str  # where the other nodes reach this one
    interface: str
    port: int  # one that is free


def agent_plan(config: RunConfig, run: RunDir) -> Plan:
    node, hardware = this_node(), foresee_hardware(config, run, probe())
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


def reach(_: Path, peers: dict[str, int]) -> None:
    """Nothing listens there yet, so a refusal is the good answer. A firewall gives none."""
    for address, port in peers.items():
        try:
            socket.create_connection((address, port), timeout=7).close()
        except ConnectionRefusedError:
            pass
        except OSError as error:
            raise _no_route(address, error) from None


def checksums(folder: Path, _: object = None) -> dict[str, str]:
    found = {}
    for path in filter(Path.is_file, sorted(folder.glob("[!.]*"))):
        with path.open("rb") as file:
            found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def install(folder: Path, config: dict[str, Any]) -> None:
    """End any old agent, write the config and delete the old log."""
    end(folder)
    run = RunDir(folder)
    run.write_config(validate(RunConfig, config))
    run.log.unlink(missing_ok=True)


def tend(folder: Path, env: dict[str, str]) -> dict[str, Any]:
    """Start the agent, unless it runs or has ended for a reason that would come again."""
    run = RunDir(folder)
    if not (lock := Lock.acquire(run.lock_file)):
        return {}
    has_run = run.log.exists()
    with lock, run.log.open("ab") as log:
        lines = run.log.read_text(errors="replace").split("\n")
        endings = [event for _, event in map(split_line, lines) if isinstance(event, Ended)]
        if endings and endings[-1].state != "stopped":
            return {"error": endings[-1].error}
        os.environ.update(env)
        plan = agent_plan(run.config(), run)
        agent = subprocess.Popen(
            plan.command,
            env=os.environ | plan.env | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.descriptor],  # so the lock is held for as long as the agent lives
            start_new_session=True,
        )
        write_atomically(folder / PID_FILE, str(agent.pid))
    return {"restarted": has_run}


def end(folder: Path, _: object = None) -> None:
    """Its workers die with it. They hold nothing: only the head saves."""
    run = RunDir(folder)
    if run.is_live():
        with suppress(ProcessLookupError, FileNotFoundError):
            os.kill(int((folder / PID_FILE).read_text()), signal.SIGKILL)
        with Lock.acquire(run.lock_file, wait=10) or nullcontext():
            pass  # it is gone


def facts(folder: Path, query: dict[str, Any]) -> dict[str, Any]:
    """The query holds the arguments of `_own_interface`, `allow_public`, and `port` (0: any)."""
    machine, versions = probe(), {"python": platform.python_version()}
    for name in ("torch", "lightning"):
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            raise UserError(f"Its Python has no {name}. Install it, or unset its python.") from None
    own = _own_interface(query["address"], query["interface"], query["towards"])
    if not query["allow_public"]:
        require_private(own, "Set its interface in launcher.nodes to")
    return NodeFacts(
        versions=versions,
        cores=machine.cores,
        memory_mib=machine.memory_mib,
        gpus=[gpu.name for gpu in machine.gpus],
        disk_free_mib=shutil.disk_usage(folder).free >> 20,
        address=own.address,
        interface=own.name,
        port=_free_port(own.address, query["port"]),
    ).model_dump()


def _own_interface(address: str | None, name: str | None, towards: str) -> Interface:
    """The one with this address or name; without either, the one that leads `towards` a peer."""
    known = {each.address: each for each in interfaces() if name in (None, each.name)}
    try:
        wanted = address or (None if name else source_address(towards))
    except OSError as error:
        raise _no_route(towards, error) from None
    if (address := wanted or next(iter(known), "")) not in known:
        raise UserError(
            f"It has no interface {' with '.join(filter(None, (name, wanted)))}. "
            f"Set its interface in launcher.nodes to one of {', '.join(psutil.net_if_addrs())}."
        )
    return known[address]


def _no_route(address: str, error: OSError) -> UserError:
    return UserError(
        f"It cannot reach {address} ({error.strerror or error}). The nodes must reach each other "
        "over IPv4, on any TCP port. If they share another network, set the head's interface or "
        "address in launcher.nodes."
    )


def _free_port(address: str, port: int) -> int:
    try:
        with socket.create_server((address, port)) as server:
            return int(server.getsockname()[1])
    except OSError as error:
        raise UserError(f"launcher.port={port}: {error.strerror}. Choose another.") from None


if __name__ == "__main__":
    serve(facts, reach, checksums, install, tend, end)
