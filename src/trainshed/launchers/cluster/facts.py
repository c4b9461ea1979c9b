"""What a node finds out about itself before a run, and what of it rules the run out."""

import platform
import shutil
import socket
import time
from importlib import metadata
from pathlib import Path

import psutil
from pydantic import BaseModel

from trainshed.errors import UserError
from trainshed.hardware.network import Interface, interfaces, require_private, source_address
from trainshed.hardware.probe import probe


class Facts(BaseModel):
    versions: dict[str, str]
    cores: int
    memory_mib: int
    gpus: list[str]
    disk_free_mib: int
    address: str  # where the other nodes reach this one
    interface: str
    port: int  # one that is free
    time: float


class Question(BaseModel):
    address: str | None  # this node's own, if that is settled
    interface: str | None
    towards: str  # otherwise, it is the one by which this address is reached
    port: int  # 0: any
    allow_public: bool


def find_facts(folder: Path, question: Question) -> Facts:
    """On the node."""
    machine, versions = probe(), {"python": platform.python_version()}
    for name in ("torch", "lightning"):
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            raise UserError(f"Its Python has no {name}. Install it, or unset its python.") from None
    own = _own_interface(question)
    if not question.allow_public:
        require_private(own, "Set its interface in launcher.nodes to")
    return Facts(
        versions=versions,
        cores=machine.cores,
        memory_mib=machine.memory_mib,
        gpus=[gpu.name for gpu in machine.gpus],
        disk_free_mib=shutil.disk_usage(folder).free >> 20,
        address=own.address,
        interface=own.name,
        port=_free_port(own.address, question.port),
        time=time.time(),
    )


def _own_interface(question: Question) -> Interface:
    known = {each.address: each for each in interfaces() if question.interface in (None, each.name)}
    wanted = question.address or (None if question.interface else _source_for(question.towards))
    if (address := wanted or next(iter(known), "")) not in known:
        raise UserError(
            f"It has no interface {' with '.join(filter(None, (question.interface, wanted)))}. "
            f"Set its interface in launcher.nodes to one of {', '.join(psutil.net_if_addrs())}."
        )
    return known[address]


def _source_for(address: str) -> str:
    try:
        return source_address(address)
    except OSError as error:
        raise _no_way(address, error) from None


def require_way(address: str, port: int) -> None:
    """Nothing listens there yet, so a refusal is the good answer. A firewall gives none."""
    try:
        socket.create_connection((address, port), timeout=7).close()
    except ConnectionRefusedError:
        pass
    except OSError as error:
        raise _no_way(address, error) from None


def _no_way(address: str, error: OSError) -> UserError:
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


def require_match(facts: dict[str, Facts], clocks: dict[str, float], timeout: float) -> None:
    """At home. `clocks` holds how far each node's is ahead of ours."""
    for package in ("torch", "lightning"):
        versions = {name: each.versions[package] for name, each in facts.items()}
        if len({tuple(version.split(".")[:2]) for version in versions.values()}) > 1:
            listed = ", ".join(f"{name} has {version}" for name, version in versions.items())
            raise UserError(
                f"The nodes need one release of {package}, but {listed}. Install the same, or "
                "unset launcher.python to have the environments built."
            )
    early, late = max(clocks, key=clocks.__getitem__), min(clocks, key=clocks.__getitem__)
    if (gap := clocks[early] - clocks[late]) > timeout / 2:  # heartbeats carry the time of day
        raise UserError(
            f"The clock of {early} is {gap:.0f} s ahead of that of {late}, which would pass for "
            f"dead. Set their clocks, or raise launcher.node_timeout above {2 * gap:.0f}."
        )
