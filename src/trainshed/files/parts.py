"""Open what a file holds, by its first bytes: gzip, zstd, bzip2, xz, or the members of a zip."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import zstandard

from trainshed.errors import UserError
from trainshed.files.find import File, is_table_name, main_tables
from trainshed.files.limits import MB, check_expansion, check_size
from trainshed.files.text import Decoder, is_text

HEAD_BYTES = 1 << 16
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError)
Blocks = Generator[bytes, None, None]


@dataclass(frozen=True)
class Part:
    """The bytes of one table: a file, or a member of an archive."""

    name: str
    label: str
    packed_size: int
    opener: Callable[[], IO[bytes]]
    path: Path | None = None  # where it is a file of its own
    encoding: str | None = None  # `data.encoding`

    @classmethod
    def at(cls, path: Path, name: str, label: str, encoding: str | None = None) -> Self:
        return cls(name, label, path.stat().st_size, lambda: path.open("rb"), path, encoding)

    @cached_property
    def compression(self) -> str | None:
        with self._reporting(), self.opener() as stream:
            start = stream.read(10)
        return next((name for name, (magic, _) in _CODECS.items() if re.match(magic, start)), None)

    @cached_property
    def head(self) -> bytes:
        head = b""
        with closing(self.blocks(HEAD_BYTES)) as blocks:
            while len(head) < HEAD_BYTES and (block := next(blocks, b"")):
                head += block
        return head

    def blocks(self, size: int = 2 * MB) -> Blocks:
        """The unpacked bytes, within the limits. As cells, a block takes many times its size."""
        unpack = _CODECS[self.compression][1] if self.compression else _plain
        total = 0
        with self._reporting(), self.opener() as stream:
            for block in unpack(stream, size):
                total += len(block)
                check_size(total, self.label)
                check_expansion(total, self.packed_size, self.label)
                yield block

    def decoded(self, size: int = 16 * MB) -> Iterator[str]:
        """The text, a piece at a time, with its own line ends."""
        return Decoder(self.label, self.encoding).decode(self.blocks(size))

    def text(self) -> str:
        """All of it, with `\\n` as the only line end."""
        return re.sub(r"\r{1,2}\n|\r", "\n", "".join(self.decoded()).rstrip("\x1a\0"))

    @property
    def is_text(self) -> bool:
        return is_text(self.head, self.encoding)

    def seekable(self) -> IO[bytes]:
        if self.path and not self.compression:
            return self.opener()
        return io.BytesIO(b"".join(self.blocks()))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise UserError(f"Cannot read {self.label}: permission denied.") from None
        except (*_DAMAGE, NotImplementedError) as error:
            raise damaged(self.label, error) from None


def damaged(label: str, error: BaseException | str) -> UserError:
    cause = str(error).partition("\n")[0][:200].rstrip(".")
    return UserError(f"{label} is damaged or cut short ({cause}). Download or save it again.")


def open_parts(
    file: File, encoding: str | None = None, passed_over: Callable[[str], None] = lambda label: None
) -> Iterator[Part]:
    """The file, or the main tables in a zip. Each is open until the next."""
    with file.local() as path:
        whole = Part.at(path, file.name, file.label, encoding)
        if whole.compression or not whole.head.startswith(b"PK\x03\x04"):
            yield whole
            return
        with open_zip(path, file.label) as archive:
            is_workbook = {"[Content_Types].xml", "content.xml"} & set(archive.namelist())
            tables, others = main_tables(filter(is_table_name, archive.namelist()))
            for name in () if is_workbook else others:
                passed_over(f"{name} in {file.label}")
            yield from [whole] if is_workbook else members_of(archive, whole, tables.__contains__)


def open_zip(path: Path, label: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise damaged(label, error) from None


def members_of(
    archive: zipfile.ZipFile, whole: Part, keep: Callable[[str], bool]
) -> Iterator[Part]:
    members = [m for m in archive.infolist() if not m.is_dir() and keep(m.filename)]
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{whole.label} is protected by a password. Unpack it first.")
    total = sum(member.file_size for member in members)
    check_size(total, whole.label)
    check_expansion(total, whole.packed_size, whole.label)
    outer = PurePosixPath(whole.name)
    for member in sorted(members, key=lambda member: member.filename):
        same = PurePosixPath(member.filename).name.startswith(outer.stem)
        name = f"{outer.parent if same else outer.with_suffix('')}/{member.filename}"
        label = f"{member.filename} in {whole.label}"
        opener = partial(archive.open, member)
        yield Part(name, label, member.compress_size, opener, encoding=whole.encoding)


def _plain(stream: Any, size: int) -> Blocks:
    while block := stream.read(size):
        yield block


def _zstd(stream: IO[bytes], size: int) -> Blocks:
    # The library's stream reader ends quietly where a file is cut short; its frames do not.
    context = zstandard.ZstdDecompressor()
    frame, ready = context.decompressobj(), bytearray()
    while packed := stream.read(2048):  # small, since one byte can stand for 32 kB
        while packed:
            frame = context.decompressobj() if frame.eof else frame
            ready += frame.decompress(packed)
            packed = frame.unused_data if frame.eof else b""
        if len(ready) >= size:
            yield bytes(ready)
            ready.clear()
    if not frame.eof:
        raise EOFError("it ends in the middle of its compressed data")
    yield bytes(ready)


_CODECS: dict[str, tuple[bytes, Callable[[IO[bytes], int], Blocks]]] = {
    "gzip": (rb"\x1f\x8b", lambda stream, size: _plain(gzip.open(stream), size)),  # noqa: SIM115
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
    "bzip2": (rb"BZh\d1AY", lambda stream, size: _plain(bz2.open(stream), size)),  # noqa: SIM115
    "xz": (rb"\xfd7zXZ", lambda stream, size: _plain(lzma.open(stream), size)),  # noqa: SIM115
}
