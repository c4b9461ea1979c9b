"""Where ranks leave their addresses for each other: a file on one machine, a server on several."""

import os
import socket
from datetime import timedelta
from pathlib import Path

from torch.distributed import FileStore, PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from trainshed.runs.nodes import Node

GROUP = "TRAINSHED_GROUP"  # names one start of a cluster's workers, since the store outlives it


def serve(address: str, port: int, timeout: timedelta) -> TCPStore:
    """Unless it is given a socket, a TCPStore listens on every interface."""
    listener = socket.create_server((address, port)).detach()
    return TCPStore(address, port, is_master=True, timeout=timeout, master_listen_fd=listener)


def store_for(node: Node | None, timeout: timedelta) -> Store:
    env = os.environ
    if node is None:
        # torchrun makes a private folder for each start, with one folder in it for each rank.
        folder = Path(env["TORCHELASTIC_ERROR_FILE"]).parents[1]
        store = FileStore(str(folder / "store"), int(env["WORLD_SIZE"]))
        store.set_timeout(timeout)
        return store
    if meeting := node.meeting:  # the head's agent serves
        return PrefixStore(env[GROUP], TCPStore(meeting.address, meeting.port, timeout=timeout))
    address, port = env["MASTER_ADDR"], int(env["MASTER_PORT"])
    if env["RANK"] == "0":
        return serve(address, port, timeout)
    return TCPStore(address, port, timeout=timeout)
