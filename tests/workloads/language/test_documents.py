import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import polars as pl
import pytest
import zstandard

from trainshed.errors import UserError
from trainshed.files.find import File
from trainshed.workloads.language import documents
from trainshed.workloads.language.documents import read_files

TEXTS = ['Crème brûlée,\n"twice".', "Ein Satz\tfür 5 €.", "[a] {b}"]
LINES = "".join(json.dumps({"id": 1, "text": each}, ensure_ascii=False) + "\n" for each in TEXTS)
RECORDS = [{"url": "u", "Content": each} for each in TEXTS]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MB", 7)  # so that blocks end within characters and line ends

    def read(name, content, column=None, encoding=None):
        (path := tmp_path / name).write_bytes(content)
        found, problems = [], []
        files = [File(name, name, str(path), len(content))]
        for chunk in read_files(files, column, problems, encoding):
            found += [""] * chunk.starts_document
            found[-1] += chunk.text.decode()
        return found, problems

    return read


def parquet(**columns):
    pl.DataFrame(columns).write_parquet(content := io.BytesIO())
    return content.getvalue()


def table(delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(enumerate(["text", *TEXTS]))
    return text.getvalue()


def archive(name="a/b.jsonl", member=LINES):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr(name, member)
        file.writestr("__MACOSX/a/._b.jsonl", "junk")
    return content.getvalue()


FILES = {
    "a.jsonl": LINES.encode(),
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "wide.ndjson": LINES.encode("utf-16"),
    "c4.json.gz": gzip.compress(LINES.encode()),
    "pile.jsonl.zst": zstandard.compress(LINES.encode()),
    "a.jsonl.bz2": bz2.compress(LINES.encode()),
    "a.JSONL.xz": lzma.compress(LINES.encode()),
    "strings.jsonl": "\n".join(map(json.dumps, TEXTS)).encode(),
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json": json.dumps(RECORDS, indent=2).encode(),
    "jq.jsonl": "\n".join(json.dumps(each, indent=2) for each in RECORDS).encode(),
    "a.parquet": parquet(id=[1] * 5, text=[*TEXTS, None, " "]),
    "part-0000": parquet(content=[each.encode() for each in TEXTS]),
    "categories.parquet": parquet(text=pl.Series(TEXTS, dtype=pl.Categorical)),
    "a.csv": table(",").encode(),
    "excel.csv": table(";").encode("cp1252"),
    "titled.csv": f"sep=;\nReport, 2024\n\n{table(';')}".encode(),
    "commas.jsonl": LINES.replace("}\n", "},\n").encode(),
    "a.tsv": table("\t").encode("utf-16"),
    "a.zip": archive(),
    "parquet.zip": archive("a.parquet", parquet(text=TEXTS)),
    "joined.csv": (table(",").replace("0,text", "id,text") + "id,text\n").encode(),
    "texts.json": json.dumps(TEXTS).encode(),
    "wrapped.json": json.dumps({"version": "1", "data": RECORDS}, indent=2).encode(),
    "columns.json": json.dumps({"id": [1, 2, 3], "text": TEXTS}).encode(),
    "pandas.json": json.dumps({"text": dict(enumerate(TEXTS))}).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_holds_the_same_documents(read, name):
    assert read(name, FILES[name]) == (TEXTS, [])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("Crème\nbrûlée\n", each) for each in ("utf-8-sig", "utf-16-be", "utf-32", "cp1252")),
        ("Все счастливые семьи похожи друг на друга,\nкаждая несчастлива по-своему.\n", "cp1251"),  # noqa: RUF001
        ("吾輩は猫である。名前はまだ無い。\nどこで生れたかとんと見当がつかぬ。\n", "cp932"),
    ],
)
def test_a_text_file_is_one_document_in_utf_8(read, text, encoding):
    told = encoding if encoding in ("cp1251", "cp932") else None
    assert read("book", text.replace("\n", "\r\n").encode(encoding), encoding=told) == ([text], [])


def test_a_stray_nul_and_a_late_accent_are_text(read):
    assert read("a.log", b"x" * 99 + b"\0")[0] == ["x" * 99 + "\0"]
    assert read("a.txt", b"x" * 70_000 + b"\xe9")[0] == ["x" * 70_000 + "é"]


def test_other_json_is_text_like_any_source_file(read):
    assert read("package.json", b'{\n "name": "x"\n}') == (['{\n "name": "x"\n}'], [])


def test_a_json_file_may_be_one_document(read):
    assert read("a.json", json.dumps(RECORDS[0], indent=2).encode()) == (TEXTS[:1], [])


def test_an_empty_first_text_does_not_choose_another_field(read):
    lines = b'{"text": null, "code": "en"}\n{"text": "a", "code": "en"}'
    assert read("a.jsonl", lines)[0] == ["a"]


def test_rows_without_quoting_lose_no_text_in_silence(read):
    texts = ['"Stop, he said.', "Plain.", '"No" she said.', '"Open']
    rows = "".join(f"{text}\t{number}\n" for number, text in enumerate(texts))
    assert read("a.tsv", f"text\tid\n{rows}".encode()) == (texts, [])
    assert read("a.csv", b"id,text\n1,Yes, sir, no.\n") == (["Yes, sir, no."], [])
    assert read("a.csv", b"id,text,n\n1,Yes, sir,2\n2,No,3\n3\n") == (
        ["No"],
        ["a.csv has rows with too many or too few fields (2)"],
    )


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.arrow", b"\xff" * 4 + b"mostly text " * 99, "save it as Parquet"),
        ("a.json", b'[{"prose": "x"}]', "data.column to one of its own: prose"),
        ("a.json", b'{"prose": "x"}\n{"prose": "y"}', "data.column to one of its own: prose"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a.txt is not text"),
        ("a.pdf", b"%PDF-1.4\n1 0 obj", "a.pdf is not text"),
        ("a.tgz", gzip.compress(b"a".ljust(257, b"\0") + b"ustar"), "tar archive; unpack it"),
        ("a.parquet", parquet(text=[1], prose=["x"]), "data.column to one of its own: prose"),
        ("a.jsonl", b'{"prose": "x"}', "data.column to one of its own: prose"),
        ("a.csv", b"day,close\n1,2", "has no column text"),
    ],
)
def test_what_is_skipped_is_named(read, name, content, problem):
    found, (said,) = read(name, content)
    assert not found and problem in said


def test_a_column_of_bytes_is_decoded_like_a_file(read):
    cells = ["café".encode(), "café".encode("cp1252")]
    assert read("a.parquet", parquet(text=cells))[0] == ["café", "café"]
    with pytest.raises(UserError, match="byte 0xE9"):
        read("a.parquet", parquet(text=[b" ".join(cells)]))


def test_a_column_can_be_named(read):
    assert read("a.parquet", parquet(text=["a"], prose=["b"]), "prose")[0] == ["b"]


def test_broken_records_are_counted(read):
    found, problems = read("a.jsonl", f'{LINES}{{"id": 2}}\n{{"text": "cut'.encode())
    assert found == TEXTS
    assert problems == [
        "a.jsonl has lines that are not JSON (1, from line 5)",
        "a.jsonl has records without text (1)",
    ]


@pytest.mark.parametrize(
    "name", ["c4.json.gz", "pile.jsonl.zst", "a.parquet", "array.json", "a.zip"]
)
def test_a_file_that_is_cut_short_is_refused(read, name):
    with pytest.raises(UserError, match=f"{name} is damaged"):
        read(name, FILES[name][:-9])


def test_an_error_page_that_was_saved_as_a_zip_is_refused(read):
    with pytest.raises(UserError, match=r"a\.zip is damaged"):
        read("a.zip", b"<html>404</html>")


@pytest.mark.parametrize(("prefix", "name"), [(b"", "content.xml"), (b"#!/bin/sh\n", "a.txt")])
def test_any_valid_zip_is_opened(read, prefix, name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, "Some text.")
    assert read("a.zip", prefix + content.getvalue()) == read("a.txt", b"Some text.")


def test_a_record_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(documents, "RECORD_BYTES", 20)
    with pytest.raises(UserError, match="the limit"):
        read("a.jsonl", LINES.encode())
