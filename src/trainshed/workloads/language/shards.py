"""A prepared corpus, format 1: one folder with shards.json and the shards that it lists.

A shard is little-endian 16-bit tokens and nothing else. The folder holds no path, so it can be
copied to any machine.
"""

import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from trainshed.errors import UserError, some
from trainshed.files.atomic import write_atomically
from trainshed.files.cache import locked_entry
from trainshed.files.find import File, is_url, redact
from trainshed.workloads.language.tokenizer import StoredMerges

logger = logging.getLogger(__name__)

FORMAT = 1
INDEX = "shards.json"
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Shares = tuple[float, float, float]


class Shard(BaseModel):
    name: str = Field(pattern=r"^\d+-[a-z]+-\d+\.bin$")
    size: int = Field(gt=0, multiple_of=2)
    sha256: str
    source: str
    split: Split

    def is_intact(self, folder: Path) -> bool:
        try:
            with (folder / self.name).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                return (file.tell(), digest) == (self.size, self.sha256)
        except FileNotFoundError:
            return False


class SourceSize(BaseModel):
    documents: int
    bytes: dict[Split, int]


class ShardIndex(BaseModel):
    format: int = FORMAT
    fingerprint: str = Field("", pattern=r"^[0-9a-f]{64}$")
    sources: dict[str, SourceSize]
    split: Shares
    vocabulary: int  # as asked for; a small corpus may fill less
    warnings: list[str]
    shards: list[Shard]  # those of one source and split are one stream, in this order
    merges: StoredMerges

    def sealed(self) -> Self:
        """With the fingerprint, which covers the text through its shards' checksums."""
        body = self.model_dump(include={"sources", "shards", "merges"})
        digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        return self.model_copy(update={"fingerprint": digest})

    def write(self, folder: Path) -> None:
        write_atomically(folder / INDEX, self.model_dump_json())

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse((folder / INDEX).read_bytes(), str(folder / INDEX))

    @classmethod
    def parse(cls, content: bytes, label: str) -> Self:
        try:
            if _Format.model_validate_json(content).format > FORMAT:
                raise UserError(f"{label} has a newer format. Upgrade trainshed.")
            if (index := cls.model_validate_json(content)) == index.sealed():
                return index
        except ValidationError:
            pass
        raise UserError(f"{label} is damaged. Copy it again, or prepare the corpus again.")

    def damaged(self, folder: Path) -> list[str]:
        """The names of the shards that are missing or differ from their checksums."""
        return [shard.name for shard in self.shards if not shard.is_intact(folder)]


class _Format(BaseModel):
    format: int


def open_prepared(path: str, cache: Path, *, write: bool) -> tuple[Path, ShardIndex] | None:
    """None if `path` is not a prepared corpus."""
    path = path.removeprefix("file://").removesuffix(f"/{INDEX}")
    if is_url(path):
        return _fetch_prepared(path, cache, write=write)
    if not ((folder := Path(path)) / INDEX).is_file():
        return None
    index = ShardIndex.read(folder)
    if names := index.damaged(folder):
        damage = describe_damage(names, path)
        raise UserError(f"{damage} Copy the folder again, or name the raw sources instead.")
    return folder, index


def _fetch_prepared(url: str, cache: Path, *, write: bool) -> tuple[Path, ShardIndex] | None:
    import fsspec

    try:
        system, root = fsspec.core.url_to_fs(url)
        system.invalidate_cache()
        label, root = redact(url).rstrip("/"), root.rstrip("/")
        if "?" in root or not system.exists(f"{root}/{INDEX}"):
            return None
    except Exception:  # reading it as a raw source then says what is wrong
        return None

    def remote(name: str) -> File:
        return File(name, f"{label}/{name}", f"{root}/{name}", 0, system)

    with remote(INDEX).local() as copy:
        index = ShardIndex.parse(copy.read_bytes(), f"{label}/{INDEX}")
    folder = cache / f"corpus-{index.fingerprint[:24]}"
    if write:
        with locked_entry(folder, evict=None):
            for shard in (each for each in index.shards if not each.is_intact(folder)):
                logger.info("Fetching %s/%s", label, shard.name)
                with remote(shard.name).local() as copy:
                    shutil.copyfile(copy, folder / shard.name)
                if not shard.is_intact(folder):
                    raise UserError(f"{describe_damage([shard.name], label)} Upload it again.")
            index.write(folder)
    return folder, index


def describe_damage(names: list[str], where: str) -> str:
    return f"Damaged or missing in {where}: {some(names, most=5)}."
