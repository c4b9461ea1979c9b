import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.errors import UserError
from trainshed.files.text import Decoder, decode, is_text

NAMES = ["Nestlé", "£", "1\xa0234,50\xa0€", "SKÅNE", "AÇÚCAR", "„groß“", "«\xa0créé\xa0»", "€€€€"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
OTHERS = {"cp1251": "Газпром", "cp1253": "Εθνική", "cp932": "株式会社", "gb18030": "贵州茅台"}
PLAIN = "x,1.5\n" * 12_000  # longer than what the encoding is chosen from
ACCENTS = bytes(range(128, 256)).decode("cp1252", "ignore")


def table(name):
    return "symbol,close\n" + "".join(f"{name},{100 + row / 4}\n" for row in range(30))


def in_blocks(content, size):
    blocks = (content[start : start + size] for start in range(0, len(content), size))
    return "".join(Decoder("f").decode(blocks))


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_unicode_and_western_text_need_no_option(encoding):
    for text in [*map(table, NAMES), PLAIN + table("Nestlé"), ""]:
        assert is_text(content := text.encode(encoding))
        assert decode(content, "f") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("filler", ["猫", "😊", "я "])
def test_a_character_may_lie_across_any_boundary(encoding, filler):
    for shift in range(4):
        text = "é" + "x" * shift + filler * 40_000
        assert in_blocks(text.encode(encoding), 4099) == text


def test_a_stray_byte_is_refused_for_every_accent_and_in_either_order():
    for accent in ACCENTS:
        good, stray = (f"A{accent},1\n".encode(each) for each in ("utf-8", "cp1252"))
        for content, line in ((good + stray, 2), (stray + good, 1)):
            with pytest.raises(UserError, match=f"line {line} has the byte 0x{stray[1]:02X}"):
                decode(content, "f")


@pytest.mark.parametrize("told", [None, "cp1252", "latin-1", "utf-8"])
@pytest.mark.parametrize("size", [4099, 72_015, 1 << 20])  # the second cuts the UTF-8 é in two
def test_it_is_refused_however_far_it_lies_from_the_utf_8(told, size):
    good, stray = "Nestlé\n".encode(), "Nestlé\n".encode("cp1252")
    for first, last, line in ((good, stray, "12,003"), (stray, good, "1")):
        content = first + PLAIN.encode() + b"x\n" + last
        blocks = (content[start : start + size] for start in range(0, len(content), size))
        with pytest.raises(UserError, match=f"line {line} has the byte 0xE9"):
            list(Decoder("f", told).decode(blocks))


@pytest.mark.parametrize("encoding", OTHERS)
def test_another_script_is_refused_with_the_option_that_reads_it(encoding):
    text = table(OTHERS[encoding])
    with pytest.raises(UserError, match=f"data.encoding=.*{encoding}"):
        decode(text.encode(encoding), "f")
    for form in (encoding, "utf-8", "utf-16"):  # a folder may hold all three
        assert decode(text.encode(form), "f", encoding) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Łódź", "cp1250"), ("ÄÖÜß", "cp1252"), ("日本語", "utf-16-be"), ("日本語", "iso2022_jp")],
)
def test_the_option_settles_what_the_bytes_cannot(text, encoding):
    assert decode(text.encode(encoding), "f", encoding) == text


@pytest.mark.parametrize(
    ("content", "told", "said"),
    [
        ("a\nb\n".encode("utf-16") + b"\x00\xd8c\0", None, "not valid utf-16-le: line 3"),
        (("é\n" + PLAIN + "é").encode()[:-1], None, "not valid utf-8: line 12,002"),
        (b"a\n\x81\n", None, "line 2 has the byte 0x81"),
        (b"caf\xe9\n", "utf-8", "not valid utf-8: line 1"),
    ],
    ids=["half a pair", "cut short", "no such letter", "wrong option"],
)
def test_no_byte_is_replaced(content, told, said):
    with pytest.raises(UserError, match=re.escape(said)):
        decode(content, "f", told)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf_8_is_never_taken_for_anything_else(text):
    assert decode(text.encode(), "f") == text
