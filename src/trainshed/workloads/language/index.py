"""A prepared corpus, format 1: one folder with shards.json and the shards that it lists.

A shard is little-endian 16-bit tokens and nothing else. The folder holds no path, so it can be
copied to any machine.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.workloads.language.splits import Shares, Split
from trainshed.workloads.language.tokens import Merge, checked

FORMAT = 1
INDEX = "shards.json"
Merges = Annotated[list[Merge], AfterValidator(checked)]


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


class Contents(BaseModel):
    """Of one source."""

    documents: int
    bytes: dict[Split, int]


class Index(BaseModel):
    format: int = FORMAT
    fingerprint: str = Field("", pattern=r"^[0-9a-f]{64}$")
    sources: dict[str, Contents]
    split: Shares
    vocabulary: int  # as asked for; a small corpus may fill less
    warnings: list[str]
    shards: list[Shard]  # those of one source and split are one stream, in this order
    merges: Merges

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
