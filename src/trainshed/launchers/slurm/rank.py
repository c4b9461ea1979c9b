"""What srun starts for each rank: `python -m ... [--allow-public] COMMAND...`.

It tells the worker what torchrun would, and becomes it, so that Slurm's signals reach the worker.
"""

import os
import sys
from typing import NoReturn

from trainshed.errors import UserError
from trainshed.hardware.network import (
    Interface,
    interfaces,
    listening_only_on,
    require_private,
    source_address,
)
from trainshed.runs.events import Ended, emit_to_output

ALLOW_PUBLIC = "--allow-public"
FROM_SLURM = {
    "RANK": "SLURM_PROCID",
    "WORLD_SIZE": "SLURM_NTASKS",
    "LOCAL_RANK": "SLURM_LOCALID",
    "GROUP_RANK": "SLURM_NODEID",
    "GROUP_WORLD_SIZE": "SLURM_NNODES",
}


def own_interface(peer: str, *, allow_public: bool) -> Interface:
    """The one that the job's environment names, or else the one that leads to another node."""
    node = os.environ["SLURMD_NODENAME"]
    try:
        chosen = _named_interface() or _interface_towards(peer)
        if not allow_public:
            require_private(chosen, "Before you submit, export NCCL_SOCKET_IFNAME as the name of")
    except UserError as error:
        raise UserError(f"On {node}: {error}") from None
    return chosen


def _named_interface() -> Interface | None:
    """By NCCL's rule, a name is a prefix unless the list begins with "="."""
    for variable in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        value = os.environ.get(variable, "")
        exact = value.startswith("=") or variable.startswith("GLOO")
        names = [] if value.startswith("^") else value.removeprefix("=").split(",")
        for name in filter(None, names):
            for each in interfaces():
                if each.name == name or (not exact and each.name.startswith(name)):
                    return each
    return None


def _interface_towards(peer: str) -> Interface:
    try:
        address = source_address(peer)
    except OSError as error:
        raise UserError(
            f"It has no IPv4 route to {peer} ({error.strerror}). Before you submit, export "
            "NCCL_SOCKET_IFNAME as the name of a network that the nodes share."
        ) from None
    return next(each for each in interfaces() if each.address == address)


def main(words: list[str]) -> NoReturn:
    env, allow_public = os.environ, words[0] == ALLOW_PUBLIC
    try:
        interface = own_interface(env["MASTER_ADDR"], allow_public=allow_public)
    except UserError as error:
        emit_to_output(Ended("failed", 2, str(error)))
        sys.exit(2)
    env.update({name: env[source] for name, source in FROM_SLURM.items()})
    env.update(listening_only_on(interface.name))
    command = words[1:] if allow_public else words
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
