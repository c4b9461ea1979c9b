"""Lists of clips as people have them."""

import json
import os
import unicodedata

import polars as pl
import pytest

from trainshed.errors import UserError
from trainshed.workloads.video.clips import find_clips
from trainshed.workloads.video.listing import read_listing
from trainshed.workloads.video.source import VideoSource

ENTRIES = [("a.mp4", "007"), ("b c.mp4", "A café, at night")]
RECORDS = [{"path": name, "cap": [caption], "fps": 1} for name, caption in ENTRIES]
LISTS = {
    "videos2caption.json": json.dumps(RECORDS).encode(),
    "notepad.json": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "wrapped.json": json.dumps({"videos": RECORDS}, ensure_ascii=False).encode("utf-8-sig"),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
    "metadata.csv": 'file_name,text\na.mp4,007\n\nb c.mp4,"A café, at night"\n'.encode(),
    "excel.csv": "Caption;Video Path\r\n007;a.mp4\r\nA café, at night;b c.mp4\r\n".encode("cp1252"),
    "typed.csv": "My clips\n\npath,cap\na.mp4,007\nb c.mp4,A café, at night".encode(),
    "padded.csv": 'path, cap, fps\na.mp4, 007, ?\nb c.mp4, "A café, at night", 25'.encode(),
    "pandas.csv": pl.DataFrame([(n, str([c])) for n, c in ENTRIES], ["path", "cap"], orient="row")
    .write_csv()
    .encode(),
    "joined.csv": "path,cap\na.mp4,007\npath,cap\nb c.mp4,A café, at night,,".encode(),
    "by_path.json": json.dumps(dict(ENTRIES)).encode(),
    "versioned.json": json.dumps({"version": 2, "data": RECORDS}).encode(),
    "headless.tsv": "a.mp4\t007\nb c.mp4\tA café, at night\n".encode(),
}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))


def prepare(folder, **settings):
    return VideoSource(VideoSource.Config(path=str(folder), **settings)).prepare(folder / "cache")


def write_list(folder, *entries):
    records = [{"path": path, "cap": caption} for path, caption in entries]
    (folder / "videos2caption.json").write_text(json.dumps(records))


@pytest.mark.parametrize("name", LISTS)
def test_lists_load_as_they_are(tmp_path, name):
    (file := tmp_path / name).write_bytes(LISTS[name])
    assert read_listing(str(file), None).entries == ENTRIES
    assert read_listing(str(tmp_path), str(file)).entries == ENTRIES
    if name == "videos2caption.json" or file.suffix != ".json":
        assert read_listing(str(tmp_path), None).entries == ENTRIES


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
def test_a_list_may_be_parquet_or_a_workbook(tmp_path, kind):
    frame = pl.DataFrame(ENTRIES, ["video", "prompt"], orient="row")
    (frame.write_parquet if kind == "parquet" else frame.write_excel)(tmp_path / f"list.{kind}")
    assert read_listing(str(tmp_path), None).entries == ENTRIES


def test_without_a_list_every_video_is_taken_with_the_text_beside_it(tmp_path):
    touch(tmp_path, "b/x.MOV", "a.mp4", "._a.mp4", ".trash/c.mp4", "notes.pdf")
    (tmp_path / "a.txt").write_text("A cat.\n")
    listing = read_listing(str(tmp_path), None)
    assert listing.entries == [("a.mp4", "A cat."), ("b/x.MOV", "")]
    assert "1 of 2 clips get an empty caption" in listing.warnings[0]
    assert not any(clip.skip for clip in find_clips(listing))
    assert read_listing(f"{tmp_path}/*.mp4", None).entries == [("a.mp4", "A cat.")]
    assert read_listing(f"{tmp_path}/b*", None).entries == [("b/x.MOV", "")]


def test_clips_that_another_machine_would_lack_are_pointed_out(tmp_path):
    touch(tmp_path, "near/videos/a.mp4", "far/b.mp4")
    write_list(folder := tmp_path / "near", ("/home/other/a.mp4", "x"), ("../far/b.mp4", "y"))
    collection = prepare(folder)
    assert [clip.skip for clip in collection.clips] == [None, None]
    assert collection.warnings[0].startswith("1 of the clips lie outside")


def test_each_entry_gets_a_file_and_an_id_of_its_own_or_a_reason(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é.mp4")
    touch(tmp_path, "a.mp4", "a.mkv", "videos/b.mp4", "s/c.mp4", "s/d.mp4", decomposed, "e.mp4")
    expected = {
        "a.mp4": "a",
        "a.mkv": "a.mkv",
        "./s/../a.mp4": "duplicate",
        "b.mp4": "b",
        "videos/b.mp4": "duplicate",
        "s\\c.mp4": "s\\c",
        "/home/other/s/d.mp4": "/home/other/s/d",
        "é.mp4": "é",
        "gone.mp4": "missing",
        "s": "missing",
        "nul\0.mp4": "missing",
        "x" * 5000: "missing",
        None: "missing",
    }
    write_list(tmp_path, *((name, "text") for name in expected), ("e.mp4", [" "]))
    outcomes = [clip.skip.reason if clip.skip else clip.id for clip in prepare(tmp_path).clips]
    assert outcomes == [*expected.values(), "no caption"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("videos2caption.json", '[{"path": "a.mp4",', "not valid JSON.*line 1"),
        ("videos2caption.json", "[]", "lists no clips"),
        ("videos2caption.json", '["a.mp4"]', "needs a `path` and a `cap`"),
        ("videos2caption.json", '[{"path": "b.mp4", "cap": "x"}]', "None of the listed clips"),
        ("list.csv", "movie,words\na.mp4,x\n", "it has 'movie', 'words'"),
        ("list.csv", "path,cap,fps\na.mp4,x,25\nb.mp4,x, y,25\n", "line 3: it has more than 3"),
        ("list.csv", "a.mp4,x,25\nb.mp4,y,29.97\n", "more than two columns"),
        ("notes.md", "", "holds no video file"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        prepare(tmp_path)


def test_the_fingerprint_covers_clips_and_captions_but_not_their_place(tmp_path):
    touch(old := tmp_path / "old", "a.mp4")
    write_list(old, ("a.mp4", "x"), ("b.mp4", "y"))
    seen = [prepare(old).fingerprint]
    folder = old.rename(tmp_path / "new")
    assert prepare(folder).fingerprint == seen[0]
    for change in (
        lambda: (folder / "a.mp4").write_text("A.MP4"),
        lambda: touch(folder, "b.mp4"),
        lambda: write_list(folder, ("a.mp4", "x"), ("b.mp4", "z")),
    ):
        change()
        seen.append(prepare(folder).fingerprint)
    assert len(set(seen)) == 4
