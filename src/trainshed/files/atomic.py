"""Writes that leave either the old file or the new one, whatever happens."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

DISK_FULL = (
    "The disk is full. The checkpoints written before are intact: "
    "free some space, or move the run's folder, and resume."
)


def write_atomically(path: Path, content: bytes | str, *, keep_old_as: Path | None = None) -> None:
    with atomically(path, keep_old_as) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomically(path: Path, keep_old_as: Path | None = None) -> Iterator[Path]:
    """Write beside the target, sync and rename. Each file has one writer at a time."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(exist_ok=True)
    try:
        yield partial
        put_in_place(partial, path, keep_old_as)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(partial: Path, path: Path, keep_old_as: Path | None = None) -> None:
    """Sync a finished file, and rename it."""
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    path.parent.mkdir(exist_ok=True)
    if keep_old_as and path.exists():
        keep_old_as.unlink(missing_ok=True)
        try:
            keep_old_as.hardlink_to(path)
        except OSError:  # FAT and some network mounts have no links
            path.replace(keep_old_as)
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    with suppress(OSError):  # not every file system can
        os.fsync(folder)
    os.close(folder)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write a user's file to. It takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """A number that is not finite becomes null: JSON has no spelling for it."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    write_atomically(path, json.dumps(plain, indent=2) + "\n")


def append(path: Path, text: str) -> None:
    """One write to the end, so that the lines of two processes never mix."""
    with path.open("ab") as file:
        file.write(text.encode(errors="replace"))


def end_line(path: Path) -> None:
    """Close a line that a kill or a full disk cut short, so that it spoils no later one."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            cut = file.read(1) != b"\n"
        if cut:
            append(path, "\n")


def is_disk_full(error: BaseException) -> bool:
    """By the text, because polars and Pillow pass on the message without the number."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
