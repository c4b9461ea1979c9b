"""Where ranks listen, and NCCL's settings. torch.distributed has no authentication."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import psutil

from trainshed.config.schema import Nccl
from trainshed.errors import UserError

LOOPBACK = "lo0" if psutil.MACOS else "lo"
VIRTUAL = ("lo", "docker", "br-", "veth", "virbr")


@dataclass(frozen=True)
class Interface:
    name: str
    address: str


def interfaces() -> list[Interface]:
    """One for each IPv4 address of this machine."""
    return [
        Interface(name, each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET
    ]


def listening_only_on(interface: str) -> dict[str, str]:
    """The ranks' environment. Left alone, gloo and NCCL pick an interface that others can reach."""
    # Without "=", NCCL takes eth1 to mean eth10 too.
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}


def without_interfaces(env: dict[str, str]) -> dict[str, str]:
    """For a run on several machines, each of which has its own."""
    return {name: value for name, value in env.items() if not name.endswith("_SOCKET_IFNAME")}


def source_address(towards: str) -> str:
    """This machine's address on the route to another. Raises `OSError` if there is none."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((towards, 9))  # asks the routing table; nothing is sent
        return str(route.getsockname()[0])


def is_public(address: str) -> bool:
    """The shared range of carrier NAT, which Tailscale uses, is not."""
    return ip_address(address).is_global


def public_refusal(address: str, fix: str) -> UserError:
    return UserError(
        f"The ranks would listen on {address}, a public address. They have no authentication or "
        f"encryption, so anyone could read or corrupt the training. {fix} If a firewall admits "
        "only the nodes, add launcher.allow_public=true."
    )


def require_private(chosen: Interface, how_to_choose: str) -> None:
    """gloo and NCCL are given a name, and take its first address, so that one counts too."""
    known = interfaces()
    first = {each.name: each.address for each in reversed(known)}
    if public := list(filter(is_public, (chosen.address, first[chosen.name]))):
        private = [
            f"{name} ({address})"
            for name, address in sorted(first.items())
            if not is_public(address) and name != LOOPBACK
        ]
        fix = (
            f"{how_to_choose} a private network that the nodes share: it has {', '.join(private)}."
        )
        none = "It has no private interface: join the nodes in a VPN, such as WireGuard."
        raise public_refusal(public[0], fix if private else none)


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
    return next((each.name for each in interfaces() if not each.name.startswith(VIRTUAL)), LOOPBACK)
