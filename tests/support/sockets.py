"""What the processes of a test listen on, as the kernel lists it. Nothing is connected to."""

import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

TCP_LISTEN, UDP_UNCONNECTED = "0A", "07"
TABLES = {"tcp": TCP_LISTEN, "tcp6": TCP_LISTEN, "udp": UDP_UNCONNECTED, "udp6": UDP_UNCONNECTED}


def listening(processes):
    """Their addresses. psutil would miss those in another network namespace."""
    found = set()
    for process in processes:
        folder = Path(f"/proc/{process.pid}")
        held = set()
        for descriptor in folder.glob("fd/*"):
            with suppress(FileNotFoundError):
                held.add(str(descriptor.readlink()))
        for table, state in TABLES.items():
            with suppress(FileNotFoundError, ProcessLookupError):  # it has ended, or has no IPv6
                for row in map(str.split, (folder / "net" / table).read_text().splitlines()[1:]):
                    if row[3] == state and f"socket:[{row[9]}]" in held:
                        found.add(_address(row[1]))
    return found


def _address(text):
    packed = bytes.fromhex(text.partition(":")[0])
    words = (int.from_bytes(packed[i : i + 4], sys.byteorder) for i in range(0, len(packed), 4))
    return str(ip_address(b"".join(word.to_bytes(4, "big") for word in words)))


def working_on(folder):
    """The supervisor, agents and ranks of a run, by the folder in their command, and all below."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "python" in process.name() and any(str(folder) in word for word in words):
                found |= {process, *process.children(recursive=True)}
    return found
