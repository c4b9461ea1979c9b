"""Bytes as text, for every reader. No byte is replaced or dropped: a file is read or refused."""

import codecs
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

from pydantic import AfterValidator

from trainshed.errors import UserError

_SAMPLE_BYTES = 1 << 14
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")
_PAGES = {"cp1251": "Cyrillic", "cp1253": "Greek", "cp932": "Japanese", "gb18030": "Chinese"}
_PAGES |= {"big5": "traditional Chinese", "cp949": "Korean"}
_PLAIN = bytes([*range(1, 27), *range(28, 128)])  # no sign of any encoding
# Up to a place that splits no character.
_SAMPLE = re.compile(
    rb"(?s).{,%d}\Z|(?:.{4}){,%d}(?![\x80-\xbf]|.?[\xdc-\xdf])"
    % (_SAMPLE_BYTES, _SAMPLE_BYTES // 4)
)
# Western code pages take nearly any bytes, so a strict decode must also refuse these.
_MARKS = "…“”‘’–—•™®°´«»\xa0".encode("cp1252")  # noqa: RUF001  # "CAFÉ…" is UTF-8 only by chance
_UTF_8 = re.compile(
    rb"(?![^\xc2-\xc6\xe2][%s]++(?![\x80-\xbf]))" % _MARKS
    + rb"(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
)
_OTHER_SCRIPT = re.compile(rb"(?=.{0,3}[\xc0-\xff])[^\x00-\x7f%s]{4}" % _MARKS)


def _codec_name(name: str) -> str:
    try:
        "".encode(name)  # base64 and zip are codecs too, but not of text
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding such as utf-8, cp1251 or cp932") from None
    return codecs.lookup(name).name


EncodingName = Annotated[str, AfterValidator(_codec_name)]


def encoding_of(content: bytes, given: str | None) -> str:
    """A form of Unicode, or else the code page that is given, since a folder may hold both."""
    from charset_normalizer import from_bytes

    if given and given.startswith(("utf", "iso2022")):
        return given
    page = given or "cp1252"
    sample = match[0] if (match := _SAMPLE.match(content)) else content
    is_wide = 4 * sample.count(0, 0, 400) > len(sample[:400])  # ASCII then comes with zeros
    allowed = _WIDE if is_wide else [page, "utf_8", "utf_16"]
    # With a threshold it gives up on text that looks untidy, as a table of prices does.
    matches = from_bytes(sample, cp_isolation=allowed, threshold=math.inf)
    names = [each.encoding for each in matches if not str(each).startswith("\ufffe")]
    # If nothing matches, take the first: decoding then reports the bad byte.
    best, *others = map(_codec_name, names or allowed[:1])
    return "utf-8" if best == page and "utf-8" in others else best


def is_text(head: bytes, encoding: str | None = None) -> bool:
    """Whether a file that starts so is text. Logs have a NUL or a bell here and there."""
    if not re.search(rb"[\x00-\x08]", head[:4096]):
        return True
    text = head[:4096].decode(encoding_of(head, encoding), "replace")
    stray = len(re.findall(r"[\x00-\x08\ufffd]", text))
    return stray <= 0.03 * len(text) or (stray == 1 and "\n" in text)


def decode(content: bytes, label: str, encoding: str | None = None) -> str:
    return "".join(Decoder(label, encoding).decode([content]))


class Decoder:
    """Decodes one file, a block at a time. `encoding` is final once all of it has been read."""

    def __init__(self, label: str, encoding: str | None = None) -> None:
        self._label, self._given = label, encoding and _codec_name(encoding)
        self.encoding = "utf-8"

    def decode(self, blocks: Iterable[bytes]) -> Iterator[str]:
        """Pieces of text, none of them empty, without a byte order mark."""
        self._line, mark = 1, "\ufeff"
        for text in filter(None, self._pieces(iter(blocks))):
            yield from filter(None, [text.removeprefix(mark)])
            self._line, mark = self._line + text.count("\n"), ""

    def _pieces(self, blocks: Iterator[bytes]) -> Iterator[str]:
        head = b""
        for block in blocks:  # it may be long before the first accent
            head += block
            rest = head.translate(None, _PLAIN) and head.lstrip(_PLAIN)  # the first is far quicker
            plain = max(0, len(head) - len(rest) - 64)
            yield head[:plain].decode()
            if len(head := head[plain:]) > 2 * _SAMPLE_BYTES:
                break
        if head.lstrip(_PLAIN):
            self.encoding = encoding_of(head, self._given)
        yield from self._strictly(head, blocks)

    def _strictly(self, head: bytes, rest: Iterator[bytes]) -> Iterator[str]:
        decoder, tail, line = codecs.getincrementaldecoder(self.encoding)(), b"", self._line
        try:
            for block in chain([head], rest):
                if self.encoding in _WESTERN and self._is_foreign(tail + block):
                    self._line = line
                    head.decode()  # raises at its first byte that is not UTF-8
                yield decoder.decode(block)
                tail = block[-3:]
            yield decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding, "ignore").count("\n")
            form = error.encoding.replace("charmap", self.encoding)
            others = ", ".join(f"{k} ({v})" for k, v in _PAGES.items() if k != self._given)
            raise UserError(
                f"{self._label} is not valid {form}: line {self._line + before:,} has the byte "
                f"0x{error.object[error.start]:02X}. Mend that line. If the whole file is in "
                f"another code page, name it: data.encoding={others}."
            ) from None

    def _is_foreign(self, block: bytes) -> bool:
        """One stray byte must not turn the UTF-8 around it into other names."""
        runs = b" ".join(re.findall(rb"[\x80-\xff]{2,}", block))
        return bool(_UTF_8.search(runs) or (not self._given and _OTHER_SCRIPT.search(runs)))
