"""The content of provenance.json: what ran, on what, and where."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from trainshed.config.catalog import CONF
from trainshed.config.frozen import frozen
from trainshed.config.paths import own_modules
from trainshed.config.schema import RunConfig
from trainshed.runs.repository import Code, record, repository_of
from trainshed.runs.status import now

PACKAGES = ("trainshed", "torch", "lightning", "numpy", "polars", "hydra-core", "mlflow")


class Data(BaseModel):
    fingerprint: str
    summary: dict[str, Any]
    warnings: list[str]


class Attempt(BaseModel):
    started: datetime = Field(default_factory=now)
    host: str
    code: Code  # the user's repository, or else this package's
    other_code: list[Code] = []
    packages: dict[str, str]
    hardware: dict[str, Any]  # hardware.choice.Choice, with `actual` beside `requested`

    @property
    def all_code(self) -> list[Code]:
        return [self.code, *self.other_code]


class Provenance(BaseModel):
    data: Data | None = None
    attempts: list[Attempt] = []


def new_attempt(
    hardware: dict[str, Any], config: RunConfig | None = None, earlier: Sequence[Attempt] = ()
) -> Attempt:
    packages = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    code, *others = present_code(config, earlier)
    return Attempt(
        host=platform.node(), code=code, other_code=others, packages=packages, hardware=hardware
    )


def present_code(config: RunConfig | None = None, earlier: Sequence[Attempt] = ()) -> list[Code]:
    """Each repository that the run depends on: the user's first, and this package's last."""
    if frozen():
        return [Code(**code) for code in frozen()["code"]]
    from trainshed.runs.outputs import outputs_folder  # it imports this module

    checkout = [CONF.parent] if (CONF.parent / ".git").exists() else []
    folders: dict[Path, list[Path]] = {}
    for folder in (*_own_folders(config), *_working_folders(earlier), *checkout):
        if top := repository_of(folder):
            folders.setdefault(top, []).append(folder.resolve())
    tops = sorted(folders, key=lambda top: top in checkout)
    return [record(top, folders[top], outputs_folder()) for top in tops] or [Code()]


def _own_folders(config: RunConfig | None) -> Iterator[Path]:
    """Where the user's classes come from, be it python_path or an editable install."""
    if config is None:
        return
    yield from map(Path, config.python_path)
    for name in own_modules(config.dump()):
        with suppress(ImportError, ValueError):
            spec = find_spec(name)  # of a top-level name, so nothing is imported
            if spec and spec.origin and spec.has_location and "-packages/" not in spec.origin:
                yield Path(spec.origin).parent


def _working_folders(earlier: Sequence[Attempt]) -> list[Path]:
    """A run is resumed from anywhere, and still belongs to the project that began it."""
    known = (code.repository for attempt in earlier[-1:] for code in attempt.all_code)
    return [Path(top) for top in known if top and Path(top).is_dir()] or [Path.cwd()]
