"""Captions keep every character, whether or not their writer knew how to quote."""

import re

import pytest

from trainshed.tables.caption_lists import texts_in
from trainshed.tables.delimited import caption_table, find_named_header, split_rows


def captions(body):
    def second(header):
        return 1 if header == ["file", "cap"] else None

    _, rows = caption_table(f"file,cap\n{body}", "list", re.compile(r"\.mp4$"), second)
    return [caption.strip() for _, caption in rows]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('a.mp4,"one,\ntwo,"', ["one,\ntwo,"]),
        ('a.mp4,a sign, "stop", red', ['a sign, "stop", red']),
        ('"a,b.mp4",one,two', ["one,two"]),
        ('a.mp4,"a dog\nb.mp4,"Stop" it says', ['"a dog', '"Stop" it says']),
        ('a.mp4,"a dog\nb.mp4,a nail of 5"', ['"a dog', 'a nail of 5"']),
        ('a.mp4,"Go" now\nb.mp4,"one\ntwo"', ['"Go" now', "one\ntwo"]),
        ("a.mp4\n,\nb.mp4,x,,", ["", "x"]),
    ],
)
def test_a_row_is_never_swallowed_or_cut(body, expected):
    assert captions(body) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("['a', \"b's\"]", ["a", "b's"]), ("[]", []), ("[music]", ["[music]"]), (float("nan"), [])],
)
def test_a_cell_may_hold_a_list(cell, expected):
    assert texts_in(cell) == expected


def test_rows_keep_their_line_numbers_across_line_breaks_and_stray_quotes():
    lines = ['a,"one\n', 'two"\n', 'b,"open\n', "c,3\n"]
    found = [(line, cells, bool(fault)) for line, _, cells, fault in split_rows(lines, ",")]
    assert found == [
        (1, ["a", "one\ntwo"], False),
        (3, ["b", '"open'], True),
        (4, ["c", "3"], False),
    ]


def test_a_header_is_found_below_titles_without_reading_on():
    lines = iter(["An export, of texts\n", "id; text\n", "1; a\n", "2; b\n"])
    header = find_named_header(lines, lambda names: "text" in names, titles=3)
    assert header[:4] == (["id", "text"], ";", True, 2)
    assert next(lines) == "2; b\n"
