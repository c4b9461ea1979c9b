"""The bytes that this process has sent over TCP, as Linux counts them."""

import socket
import struct
from contextlib import suppress
from pathlib import Path

# In struct tcp_info. Acknowledged bytes, so what had to be sent twice counts once.
BYTES_ACKED = struct.Struct("=120xQ")


def bytes_sent() -> int:
    """Over the connections that are open, which gloo's are from start to end."""
    total = 0
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError, struct.error):  # not TCP, or closed meanwhile
            if link.is_socket():
                total += _acknowledged(int(link.name))
    return total


def _acknowledged(descriptor: int) -> int:
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, BYTES_ACKED.size)
    return int(BYTES_ACKED.unpack(info)[0])
