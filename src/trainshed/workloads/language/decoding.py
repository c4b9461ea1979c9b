"""A file of any encoding and line end as text, a block or a line at a time."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from trainshed.config.errors import UserError
from trainshed.tables.encoding import detect_encoding
from trainshed.tables.limits import MB
from trainshed.tables.parts import Part

RECORD_BYTES = 64 * MB
AS_WINDOWS = "trainshed.cp1252"  # a way to handle errors in decoding
_LOOK_LIKE_TEXT = {
    rb".{257}ustar": "is a tar archive; unpack it first",
    rb"%PDF": "is not text but a PDF; extract its text first",
    rb"ARROW1\0|\xff{4}|SQLite format 3\0|\x80[\x02-\x05]": "is binary data; save it as Parquet",
    rb"version https://git-lfs": "is only a pointer to its content; run git lfs pull",
}


class NoText(UserError):
    """A file that holds something else. Beside real text, it is skipped with a warning."""


def _as_windows(error: Any) -> tuple[str, int]:
    """A file can be ASCII for a long time before its first Windows accent."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(AS_WINDOWS, _as_windows)


def encoding_of(head: bytes) -> str:
    for magic, problem in _LOOK_LIKE_TEXT.items():
        if re.match(magic, head, re.DOTALL):
            raise NoText(problem)
    encoding = detect_encoding(head) or ("utf-8" if _has_only_stray_controls(head) else None)
    if not encoding:
        raise NoText("is not text")
    return encoding if encoding.startswith("utf") or not _is_mostly_utf_8(head) else "utf-8"


def _has_only_stray_controls(head: bytes) -> bool:
    """Logs and scraped pages have a NUL or a bell here and there."""
    odd = re.findall(r"[\x00-\x08\ufffd]", head.decode(errors="replace"))
    return len(odd) < 0.03 * len(head)


def _is_mostly_utf_8(head: bytes) -> bool:
    text = head.decode(errors="replace")
    faults = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - faults > 4 * faults


def decoded(part: Part, encoding: str) -> Iterator[str]:
    errors = AS_WINDOWS if encoding == "utf-8" else "replace"
    characters = codecs.getincrementaldecoder(encoding)(errors)
    decoder, started = io.IncrementalNewlineDecoder(characters, translate=True), False
    for block in chain(filter(None, part.blocks(MB)), [b""]):
        text = decoder.decode(block, final=not block)
        if text := text if started else text.removeprefix("\ufeff"):
            started = True
            yield text


def lines_of(text: Iterator[str], part: Part) -> Iterator[str]:
    rest = ""
    for block in text:
        *lines, rest = (rest + block).split("\n")
        check_record(rest, part)
        yield from (f"{line}\n" for line in lines)
    yield rest


def check_record(text: str, part: Part) -> None:
    if len(text) > RECORD_BYTES:
        raise UserError(
            f"{part.label} has a record of more than {RECORD_BYTES // MB} MB, which is the limit, "
            "or one that never ends. Save so long a document as a text file."
        )
