"""Text with any line end as blocks of UTF-8, whole rows at a time."""

import re
from collections.abc import Iterable, Iterator

from trainshed.errors import UserError
from trainshed.files.limits import LINE_BYTES, MB

# Fixed-width exports pad a name with NULs. Longer runs are the holes that a crash leaves.
_PADDING = re.compile(rb'(?<!\0)\0{1,255}(?=[,;|\t "\n])')


def whole_lines(text: Iterable[str], label: str) -> Iterator[bytes]:
    """Blocks of UTF-8 that end where a row ends, with `\\n` as the only line end."""
    rest = b""
    for block in map(str.encode, text):
        data = rest + block
        held = b"\r" if data.endswith(b"\r") else b""  # its \n may be in the next block
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\r\n", b"\n")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\0" in data:
            data = _PADDING.sub(b"", data)
        _check_line_lengths(data, label)
        end = _last_row_end(data)
        rest = data[end:] + held
        if end:
            yield data[:end]
    if rest.strip(b"\x1a\x00"):  # DOS ends a file with Ctrl-Z
        yield rest.rstrip(b"\x1a").replace(b"\r", b"\n")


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
