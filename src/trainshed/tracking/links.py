"""Hard links from a local store to a run's files, so that the disk holds them once.

Deleting either side leaves the other whole. So does a resume, since a run replaces these files
and never writes into them. MLflow, too, replaces an artifact that is logged again.
"""

import shutil
from pathlib import Path

from trainshed.tracking.client import MirroredRun
from trainshed.tracking.store import path_of

_NEVER_APPENDED_TO = (".parquet", ".png", ".html")


def local_folder(uri: str) -> Path | None:
    """Of artifacts that lie on this machine."""
    return path_of(uri) if uri.startswith("file:///") else None


def link(source: Path, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    try:
        partial.hardlink_to(source.resolve())
    except OSError:  # another disk, or a file system that has none
        shutil.copyfile(source, partial)
    partial.replace(target)
    partial.unlink(missing_ok=True)  # a rename does nothing if both are one file already


def send_file(mirrored: MirroredRun, file: Path, folder: str | None) -> None:
    """To `folder` among the run's artifacts."""
    artifacts = local_folder(mirrored.stored.info.artifact_uri)
    if artifacts and file.suffix in _NEVER_APPENDED_TO:
        link(file, artifacts / (folder or "") / file.name)
    else:
        mirrored.client.log_artifact(mirrored.id, str(file), folder)
