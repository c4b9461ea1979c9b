"""NCCL's environment for each value of `hardware.nccl`."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from trainshed.config.schema import Nccl
from trainshed.hardware.network import LOOPBACK

VIRTUAL = ("lo", "docker", "br-", "veth", "virbr")


def nccl_environment(preset: Nccl) -> dict[str, str]:
    """Each preset adds to the one before it, and gives up more bandwidth."""
    if preset == "default":
        return {}
    env = {
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET": "Socket",
        "NCCL_SOCKET_IFNAME": f"={main_interface()}",  # without "=", eth1 would match eth10
    }
    if preset in ("consumer", "safe"):
        env["NCCL_P2P_DISABLE"] = "1"
    if preset == "safe":
        env["NCCL_SHM_DISABLE"] = "1"
    return env


def main_interface(routes: Path = Path("/proc/net/route")) -> str:
    """The interface of the default route, or else the first real one that has an address."""
    with suppress(OSError):
        rows = [line.split() for line in routes.read_text().splitlines()[1:]]
        if defaults := [(int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000"]:
            return min(defaults)[1]
    for name, addresses in psutil.net_if_addrs().items():
        if not name.startswith(VIRTUAL) and any(a.family == socket.AF_INET for a in addresses):
            return name
    return LOOPBACK
