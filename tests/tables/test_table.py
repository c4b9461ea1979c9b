import gzip
import lzma
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest
import xlsxwriter
import zstandard

from tests.support.bar_files import save
from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.tables.sheet import MOST_COLUMNS
from trainshed.tables.table import read_table

TEXT = """Sales by shop

when;id;zip;amount;paid;note
31.01.2024 09:30+01:00;9007199254740993;01067;1.234,50 €;;"a;b"
01.02.2024 10:00+01:00;2;80331;n/a;3;"two
lines"
"""


@pytest.fixture
def read(tmp_path):
    return lambda content, **how: read_table(str(save(tmp_path / "t.csv", content)), **how)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, zstandard.compress])
def test_each_column_gets_the_type_of_its_values(read, pack):
    assert read(pack(TEXT.encode("cp1252"))).to_dict(as_series=False) == {
        "when": [datetime(2024, 1, 31, 8, 30, tzinfo=UTC), datetime(2024, 2, 1, 9, tzinfo=UTC)],
        "id": [9007199254740993, 2],
        "zip": ["01067", "80331"],
        "amount": [1234.5, None],
        "paid": [None, 3],
        "note": ["a;b", "two\nlines"],
    }


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1.5,2\n3.5,4\n", ["column_1", "column_2"], 2),
        ("value\n1.5\n2.5\n", ["value"], 2),
        ("1.5\n2.5\n", ["column_1"], 2),
        ("name,city\nAda,London\nBo,Oslo\n", ["name", "city"], 2),
        ('"x","y"\n"1",5,6\n"2",7,8\n', ["column_1", "x", "y"], 2),
        ("x,x,\n1,2,\n3,4,\n", ["x", "x_2"], 2),
        ("date,0,1,OT\n2024-01-01,1.5,2.5,3\n2024-01-02,1.5,2.5,3\n", ["date", "0", "1", "OT"], 2),
        ("shop,2023,2024\nA,1.5,2.5\nB,3.5,4.5\n", ["shop", "2023", "2024"], 2),
        ("*,^a$\n1,2\n3,4\n", ["*_", "^a$_"], 2),
        (
            "date,x\n2024-01-01,about 1\n2024-01-02,1\n2024-01-03,2\n2024-01-04,2\n",
            ["date", "x"],
            4,
        ),
        ("sep=;\nt;°C\n1;2,5\n2;3,5\n", ["t", "°C"], 2),
        ("date,x,y\n2024-01-01,,\n2024-01-02,1,2\n2024-01-03,1,2\n", ["date", "x", "y"], 3),
    ],
)
def test_headers(read, text, columns, rows):
    frame = read(text)
    assert (frame.columns, len(frame)) == (columns, rows)


def test_a_late_word_keeps_its_column_as_text_with_a_warning(read, caplog):
    frame = read("a,b\n" + "1,1\n" * 300 + "2.5,oops\n")
    assert frame.dtypes == [pl.Float64, pl.String]
    assert "'oops' is not a number" in caplog.text


def test_a_doubtful_date_is_refused_until_the_option_settles_it(read):
    text = "day,x\n01/02/2024,1\n01/03/2024,2\n"
    with pytest.raises(UserError, match=r"t\.csv.*data\.dayfirst"):
        read(text)
    assert read(text, dayfirst=True)["day"][0] == datetime(2024, 2, 1)


def test_the_files_of_a_folder_must_share_their_columns(tmp_path):
    save(tmp_path / "a.csv", "x,y\n1,2\n")
    pl.DataFrame({"y": [2.5], "x": [3]}).write_parquet(tmp_path / "b.parquet")
    assert read_table(str(tmp_path), file_column="f").rows() == [
        (1, 2, "a.csv"),
        (3, 2.5, "b.parquet"),
    ]
    save(tmp_path / "c.csv", "x,z\n1,2\n")
    with pytest.raises(UserError, match=r"differ in their columns \(y, z\)"):
        read_table(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"<!DOCTYPE html><html>Too many requests</html>", "web page"),
        (b'{"error": "limit"}', "JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x80\x04\x95\x00\x00\x00\x00", "not CSV"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        (gzip.compress(b"a,b\n1,2\n" * 99)[:-12], "cut short"),
        (zstandard.compress(b"a,b\n1,2\n" * 99)[:-3], "cut short"),
        (b"a,b\n" + b"1" * (limits.LINE_BYTES + 1), "longer than 1 MB"),
        (b"1," * MOST_COLUMNS + b"1\n", "limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused_by_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_unpacking_stops_at_the_limits(read, tmp_path, monkeypatch):
    rows = b"a,b\n" + b"1,2\n" * 500_000
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", rows)
    monkeypatch.setattr(limits, "EXPANSION_FROM", limits.MB)
    for packed in (
        gzip.compress(rows),
        zstandard.compress(rows),
        (tmp_path / "t.zip").read_bytes(),
    ):
        with pytest.raises(UserError, match="200 times its size"):
            read(packed)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MB)
    with pytest.raises(UserError, match="more than 1 MB of data"):
        read(rows)


def test_a_workbook_with_a_cell_in_the_far_corner_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(1_000_000, 9_000, "b")
    with pytest.raises(UserError, match="cells"):
        read_table(str(tmp_path / "t.xlsx"))
