"""Paths on this machine, as the user gives them."""

import os
import re
from pathlib import Path

from trainshed.config.secrets import expand
from trainshed.errors import UserError

# One slash is enough, because `Path` has already made s3:/bucket of s3://bucket.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(?:::[A-Za-z0-9+.-]+)*:/")


def refuse_url(given: str | os.PathLike[str], name: str) -> None:
    """`name` is the key or flag. The message leaves out the URL, which may hold a password."""
    # A URL that holds a password has become a reference to a variable by now.
    if url := _URL.match(str(expand(os.fspath(given)))):
        raise UserError(
            f"{name} takes a path, not a URL ({url[0]}/...). "
            "Name a file or folder on disk, and copy to or from that."
        )


def local_path(given: str | os.PathLike[str], name: str) -> Path:
    """The absolute path. Unchecked, s3://runs/one would become a local folder named `s3:`."""
    refuse_url(given, name)
    return Path(os.path.normpath(Path(given).expanduser().absolute()))
