"""Paths on this machine: as the user gives them, as they are shown, and the outputs folder."""

import hashlib
import os
import re
import secrets
import shlex
import shutil
import sys
from contextlib import suppress
from datetime import datetime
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


def outputs_folder() -> Path:
    refuse_url(given := os.environ.get("TRAINSHED_OUTPUTS") or "outputs", "TRAINSHED_OUTPUTS")
    return Path(given).expanduser().absolute()


def cache_folder() -> Path:
    return outputs_folder() / "cache"


def slug(text: str, most: int = 60) -> str:
    """A file name that needs no quoting in a shell or in an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:most].strip("-.") or "run"


def new_folder(kind: str, name: str) -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return outputs_folder() / kind / f"{stamp}-{slug(name)}-{secrets.token_hex(2)}"


def program() -> str:
    """How to call trainshed from this shell: scripts/train leaves .venv off the PATH."""
    script = Path(sys.executable).with_name("trainshed")
    if shutil.which("trainshed") or not script.exists():
        return "trainshed"
    return shlex.quote(short_path(script))


def short_path(path: Path) -> str:
    """From the working folder, unless a command would take that for a flag."""
    with suppress(ValueError):
        if not (short := str(path.relative_to(Path.cwd()))).startswith("-"):
            return short
    return str(path)


def short_digest(content: bytes | str | Path, length: int = 16) -> str:
    """For names of files and for tags. Stored runs hold these values, so they must not change."""
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:length]
