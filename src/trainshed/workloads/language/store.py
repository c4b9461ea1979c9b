"""Where a corpus's shards come from: the cache, a prepared folder, or the URL of one."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainshed.errors import UserError
from trainshed.tables.files import File, digest_of, redact
from trainshed.workloads.language.index import INDEX, Index
from trainshed.workloads.language.sharding import RawSource, Recipe, build

logger = logging.getLogger(__name__)

Found = tuple[Path, Index]
_METHOD = 1  # raise it when the same files would give other shards


def from_raw(sources: list[RawSource], recipe: Recipe, cache: Path, *, write: bool) -> Found:
    """Built once for each content, under a lock; the index comes last, so a kill leaves none."""
    contents = [(source.name, source.column, digest_of(source.files)) for source in sources]
    encodings = [(source.name, source.encoding) for source in sources if source.encoding]
    key = json.dumps([_METHOD, contents, recipe, *encodings])
    folder = cache / f"corpus-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    if not write:
        return folder, _stored(folder) or build(sources, recipe, None)
    with _locked(folder):
        if index := _stored(folder):
            if not (names := index.damaged(folder)):
                return folder, index
            logger.warning("%s Preparing the corpus again.", _damage(names, str(folder)))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            index = build(sources, recipe, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        index.write(folder)
    return folder, index


def from_prepared(path: str, cache: Path, *, write: bool) -> Found | None:
    """None if `path` is not a prepared corpus."""
    path = path.removeprefix("file://").removesuffix(f"/{INDEX}")
    if "://" in path:
        return _from_url(path, cache, write=write)
    if not ((folder := Path(path)) / INDEX).is_file():
        return None
    index = Index.read(folder)
    if names := index.damaged(folder):
        raise UserError(
            f"{_damage(names, path)} Copy the folder again, or name the raw sources instead."
        )
    return folder, index


def _from_url(url: str, cache: Path, *, write: bool) -> Found | None:
    if not (reached := _holding_an_index(url)):
        return None
    label, (system, root) = redact(url).rstrip("/"), reached

    def remote(name: str) -> File:
        return File(name, f"{label}/{name}", f"{root}/{name}", 0, system)

    with remote(INDEX).local() as copy:
        index = Index.parse(copy.read_bytes(), f"{label}/{INDEX}")
    folder = cache / f"corpus-{index.fingerprint[:24]}"
    if write:
        with _locked(folder):
            folder.mkdir(exist_ok=True)
            for shard in (each for each in index.shards if not each.is_intact(folder)):
                logger.info("Fetching %s/%s", label, shard.name)
                with remote(shard.name).local() as copy:
                    shutil.copyfile(copy, folder / shard.name)
                if not shard.is_intact(folder):
                    raise UserError(f"{_damage([shard.name], label)} Upload it again.")
            index.write(folder)
    return folder, index


def _holding_an_index(url: str) -> tuple[Any, str] | None:
    import fsspec

    with suppress(Exception):  # reading it as a raw source then says what is wrong
        system, root = fsspec.core.url_to_fs(url)
        system.invalidate_cache()
        if "?" not in root and system.exists(f"{root.rstrip('/')}/{INDEX}"):
            return system, root.rstrip("/")
    return None


def _stored(folder: Path) -> Index | None:
    try:
        return Index.read(folder)
    except (OSError, UserError):
        return None


def _damage(names: list[str], where: str) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return f"Damaged or missing in {where}: {', '.join(names[:5])}{more}."


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        yield
