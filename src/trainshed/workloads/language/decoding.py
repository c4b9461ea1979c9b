"""A file as text, a block or a line at a time."""

import io
import re
from collections.abc import Iterator
from itertools import chain

from trainshed.errors import UserError
from trainshed.files.text import Decoder
from trainshed.tables.limits import MB
from trainshed.tables.parts import Part

RECORD_BYTES = 64 * MB
_LOOK_LIKE_TEXT = {
    rb".{257}ustar": "is a tar archive; unpack it first",
    rb"%PDF": "is not text but a PDF; extract its text first",
    rb"ARROW1\0|\xff{4}|SQLite format 3\0|\x80[\x02-\x05]": "is binary data; save it as Parquet",
    rb"version https://git-lfs": "is only a pointer to its content; run git lfs pull",
}


class NoText(UserError):
    """A file that holds something else. Beside real text, it is skipped with a warning."""


def decoded(part: Part) -> Iterator[str]:
    """With `\\n` as the only line end."""
    for magic, problem in _LOOK_LIKE_TEXT.items():
        if re.match(magic, part.head, re.DOTALL):
            raise NoText(problem)
    if not part.is_text:
        raise NoText("is not text")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    pieces = chain(Decoder(part.label, part.encoding).decode(part.blocks(MB)), [""])
    return filter(None, (line_ends.decode(piece, final=not piece) for piece in pieces))


def lines_of(text: Iterator[str], part: Part) -> Iterator[str]:
    rest = ""
    for block in text:
        *lines, rest = (rest + block).split("\n")
        check_record(max([rest, *lines], key=len), part)
        yield from (f"{line}\n" for line in lines)
    yield rest


def check_record(text: str, part: Part) -> None:
    if len(text) > RECORD_BYTES:
        raise UserError(
            f"{part.label} has a record of more than {RECORD_BYTES // MB} MB, which is the limit, "
            "or one that never ends. Save so long a document as a text file."
        )
