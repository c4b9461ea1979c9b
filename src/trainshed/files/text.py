"""Bytes as text, for every reader. No byte is replaced or dropped: a file is read or refused.

charset-normalizer says which form of Unicode a file is in. Any other file is in `data.encoding`,
or else in the Western Windows code page. The library is not asked to tell code pages apart: on a
table with a few accents it takes Western names for Russian or Japanese ones.
"""

import codecs
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

from pydantic import AfterValidator

from trainshed.config.errors import UserError

_SAMPLE_BYTES = 1 << 16
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")
_CODE_PAGES = (
    "data.encoding=cp1251 (Cyrillic), cp1253 (Greek), cp932 (Japanese), gb18030 or big5 (Chinese), "
    "cp949 (Korean)"
)
# Up to a place that splits no character of UTF-8, UTF-16 or UTF-32.
_WHOLE_CHARACTERS = re.compile(rb"(?:....)*(?=..)(?![\x80-\xbf]|.?[\xdc-\xdf])|", re.DOTALL)
# A Western code page takes nearly any bytes, so decoding alone would refuse neither UTF-8 nor
# another script. An accent before punctuation, as in "CAFÉ…", is valid UTF-8 only by chance.
_PUNCTUATION = re.escape("…“”‘’–—•™®°´«»\xa0".encode("cp1252"))  # noqa: RUF001
_UTF_8 = (
    rb"(?![^\xc2\xc3\xc5\xc6\xe2][%s]++(?![\x80-\xbf]))" % _PUNCTUATION
    + rb"(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
)
_OTHER_SCRIPT = rb"(?=.{0,3}[\xc0-\xff])[^\x00-\x7f%s]{4}" % _PUNCTUATION


def _codec_name(name: str) -> str:
    try:
        "".encode(name)  # base64 and zip are codecs too, but not of text
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding such as utf-8, cp1251 or cp932") from None
    return codecs.lookup(name).name


EncodingName = Annotated[str, AfterValidator(_codec_name)]


def is_text(head: bytes, encoding: str | None = None) -> bool:
    """Whether a file that starts so is text. Logs have a NUL or a bell here and there."""
    if not re.search(rb"[\x00-\x08]", start := head[:4096]):
        return True
    form = encoding if _is_binding(encoding) else _unicode_form(start, is_cut=start != head)
    text = start.decode(form or "utf-8", "replace")
    return len(re.findall(r"[\x00-\x08\ufffd]", text)) <= 0.03 * len(text)


def decode(content: bytes, label: str, encoding: str | None = None) -> str:
    return "".join(Decoder(label, encoding).decode([content]))


class Decoder:
    """Decodes one file, a block at a time. `encoding` is final once all of it has been read."""

    def __init__(self, label: str, encoding: str | None = None) -> None:
        self._label, self._given = label, encoding and _codec_name(encoding)
        self.encoding = "utf-8"
        self._line, self._not_utf_8 = 1, ""

    def decode(self, blocks: Iterable[bytes]) -> Iterator[str]:
        """Pieces of text, none of them empty, without a byte order mark."""
        self._line, started = 1, False
        for text in filter(None, self._pieces(iter(blocks))):
            if kept := text if started else text.removeprefix("\ufeff"):
                yield kept
            self._line, started = self._line + text.count("\n"), True

    def _pieces(self, blocks: Iterator[bytes]) -> Iterator[str]:
        head, blocks = _peek(blocks, _SAMPLE_BYTES)
        start = 0
        if not (_is_binding(self._given) or _is_wide(head)):
            for block in blocks:  # it may be long before the first accent
                if not block.isascii():
                    break
                yield block.decode()
            else:
                return
            start = len(block) - len(block.lstrip(bytes(range(128))))
            head, blocks = _peek(chain([block], blocks), start + _SAMPLE_BYTES)
        self.encoding = self._choose(head[start : start + _SAMPLE_BYTES])
        if self.encoding in _WESTERN:
            self._not_utf_8 = self._first_fault(head)
            blocks = self._western_only(blocks)
        yield from self._strictly(blocks)

    def _choose(self, sample: bytes) -> str:
        if self._given and _is_binding(self._given):
            return self._given
        found = _unicode_form(sample, is_cut=len(sample) == _SAMPLE_BYTES)
        return found or ("utf-16" if _is_wide(sample) else self._given or "cp1252")

    def _strictly(self, blocks: Iterator[bytes]) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)("strict")
        try:
            yield from map(decoder.decode, blocks)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if self.encoding in _WESTERN and not self._given:
                raise self._not_western() from None
            raise UserError(
                f"{self._label} is not valid {self.encoding}: {self._place(error)}. Mend that "
                "line, or save the whole file as UTF-8."
                + (" Is data.encoding right?" if self.encoding == self._given else "")
            ) from None

    def _western_only(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """One stray byte must not turn the UTF-8 around it into other names."""
        others = _UTF_8 if self._given else _UTF_8 + b"|" + _OTHER_SCRIPT
        foreign, tail = re.compile(others), b""
        for block in blocks:
            if foreign.search(b" ".join(re.findall(rb"[\x80-\xff]{2,}", tail + block))):
                raise self._not_western()
            tail = (tail + block[-3:])[-3:]
            yield block

    def _not_western(self) -> UserError:
        if self._given:
            return UserError(
                f"{self._label} holds UTF-8 beside {self._given}: {self._not_utf_8}, which is not "
                "UTF-8. Mend that line, or save the whole file as UTF-8."
            )
        return UserError(
            f"{self._label} is neither UTF-8 throughout nor Western Windows text: "
            f"{self._not_utf_8}. If the rest is UTF-8, mend that line. If the whole file is in "
            f"another code page, name it: {_CODE_PAGES}."
        )

    def _first_fault(self, block: bytes) -> str:
        try:
            block.decode()
        except UnicodeDecodeError as error:
            return self._place(error)
        return ""

    def _place(self, error: UnicodeError) -> str:
        if not isinstance(error, UnicodeDecodeError):
            return str(error)
        line = self._line + error.object[: error.start].decode(self.encoding, "ignore").count("\n")
        return f"line {line:,} has the byte 0x{error.object[error.start]:02X}"


def _unicode_form(sample: bytes, *, is_cut: bool) -> str | None:
    from charset_normalizer import from_bytes

    if is_cut and (whole := _WHOLE_CHARACTERS.match(sample)):
        sample = whole[0]
    order = "le" if sample[1::2].count(0) > sample[::2].count(0) else "be"
    forms = ["utf_16", "utf_32", f"utf_16_{order}" if _is_wide(sample) else "utf_8"]
    # With a threshold it gives up on text that looks untidy, as a table of prices does.
    best = from_bytes(sample, cp_isolation=forms, threshold=math.inf).best()
    return _codec_name(best.encoding) if best is not None else None


def _is_wide(head: bytes) -> bool:
    """Whether it may be UTF-16 or UTF-32, where every ASCII character comes with a zero."""
    return 4 * head.count(0, 0, 400) > min(len(head), 400)


def _is_binding(encoding: str | None) -> bool:
    """A code page holds only for files that are not Unicode, since a folder may have both."""
    return bool(encoding and encoding.startswith(("utf", "iso2022", "hz")))


def _peek(blocks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least the first `size` bytes, and all the blocks again."""
    held = []
    while size > 0 and (block := next(blocks, None)) is not None:
        held.append(block)
        size -= len(block)
    return b"".join(held), chain(held, blocks)
