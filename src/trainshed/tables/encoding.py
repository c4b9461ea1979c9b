"""Turn a text file of any encoding and line end into UTF-8, whole lines at a time."""

import codecs
import re
from collections.abc import Iterable, Iterator

from trainshed.config.errors import UserError
from trainshed.tables.limits import LINE_BYTES, MB

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp932", "gb18030", "cp949", "big5"]


def detect_encoding(head: bytes) -> str | None:
    """None if the bytes are not text."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2], head[1:400:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if 2 * zeros.count(0) > len(zeros) and 0 not in others:
            return encoding
    if re.search(rb"[\x00-\x08]", head[:4096]):
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return _legacy_encoding(head)
    return "utf-8"


def _legacy_encoding(head: bytes) -> str:
    # Western text has an accent here and there, which is too little for a detector to go on.
    if not re.search(rb"[\x80-\xff]{4}", head):
        return "cp1252"
    import charset_normalizer

    words = b" ".join(re.findall(rb"[\x80-\xff][\x40-\xff]*", head))
    best = charset_normalizer.from_bytes(words, cp_isolation=_OTHER_SCRIPTS).best()
    return best.encoding if best else "cp1252"


def whole_lines(blocks: Iterable[bytes], encoding: str, label: str) -> Iterator[bytes]:
    """Blocks of UTF-8 that end where a row ends, with `\\n` as the only line end."""
    rest = b""
    for index, block in enumerate(_recoded(blocks, encoding)):
        data = rest + (block if index else block.removeprefix(codecs.BOM_UTF8))
        held = b"\r" if data.endswith(b"\r") else b""  # its \n may be in the next block
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\r\n", b"\n")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        _check_line_lengths(data, label)
        end = _last_row_end(data)
        rest = data[end:] + held
        if end:
            yield _valid(data[:end])
    if rest.strip(b"\x1a\x00"):  # DOS ends a file with Ctrl-Z
        yield _valid(rest.rstrip(b"\x1a").replace(b"\r", b"\n"))


def _recoded(blocks: Iterable[bytes], encoding: str) -> Iterable[bytes]:
    if encoding == "utf-8":
        return blocks
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    return (decoder.decode(block).encode() for block in blocks)


def _valid(data: bytes) -> bytes:
    """A file can be ASCII for a long time before its first Windows accent."""
    try:
        return data if data.isascii() else data.decode().encode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace").encode()


def _last_row_end(data: bytes) -> int:
    """The last line end outside quotes. A stray quote is left for the parser to report."""
    last = end = data.rfind(b"\n") + 1
    inside = b'"' in data and data.count(b'"', 0, end) % 2
    while inside and end and last - end < LINE_BYTES:
        start = data.rfind(b"\n", 0, end - 1) + 1
        inside, end = (inside + data.count(b'"', start, end)) % 2, start
    return last if inside or len(data) - end > LINE_BYTES else end


def _check_line_lengths(data: bytes, label: str) -> None:
    start = 0
    while len(data) - start > LINE_BYTES:
        start = data.rfind(b"\n", start, start + LINE_BYTES + 1) + 1
        if not start:
            raise UserError(
                f"{label} has a line longer than {LINE_BYTES // MB} MB, which is the limit. "
                "A table has one row a line."
            )
