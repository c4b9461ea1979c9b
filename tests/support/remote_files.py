"""A folder behind an fsspec URL, for code that runs in this process."""

import secrets
from contextlib import contextmanager

import fsspec


@contextmanager
def served(folder):
    memory, root = fsspec.filesystem("memory"), f"/{secrets.token_hex(4)}"
    memory.put(str(folder), root, recursive=True)
    try:
        yield f"memory:/{root}"
    finally:
        memory.rm(root, recursive=True)
