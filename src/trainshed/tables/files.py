"""The files that a path stands for."""

import hashlib
from pathlib import Path

from trainshed.config.errors import UserError, suggest


def find_files(path: str) -> list[Path]:
    root = Path(path).expanduser()
    if not root.exists():
        names = [p.name for p in root.parent.iterdir()] if root.parent.is_dir() else []
        raise UserError(f"{path} does not exist. {suggest(root.name, names, most=0)}")
    if root.is_file():
        return [root]
    return sorted(p for p in root.rglob("*") if p.suffix in (".csv", ".tsv", ".parquet"))


def content_key(path: str) -> str:
    """A digest of the content and names of the files that `path` stands for."""
    digest = hashlib.sha256()
    for file in find_files(path):
        with file.open("rb") as stream:
            digest.update(file.name.encode() + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
