"""Every reader of text gives the same names, takes `data.encoding`, and refuses a stray byte."""

import io
import json
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest

import trainshed
from tests.support import captions, corpora
from tests.support.transactions import random_transactions
from trainshed.cli.main import run as command
from trainshed.config.compose import Composer
from trainshed.config.identity import differences, identity
from trainshed.config.schema import RunConfig
from trainshed.config.validation import load_part
from trainshed.errors import UserError
from trainshed.runs.provenance import Data
from trainshed.supervisor.claim import _changed_settings
from trainshed.workloads.language.shards import SPLITS

DAYS = [f"2024-{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 29)]


def prepared(folder, group, content, encoding, name="data.csv", path=None):
    (folder / name).write_bytes(content)
    words = [f"data={group}", f"data.path={path or folder / name}"]
    words += ["data.backbone_path=hog"] * (group == "captions")
    words += [f"data.encoding={encoding}"] if encoding else []
    kind, config = load_part(Composer(trains=False).config(words).data, "data")
    return kind(config).prepare(folder / "cache")


def bars_text(name):
    rows = (f"{name},{day},{100 + row % 7}\n" for row, day in enumerate(DAYS))
    return "symbol,date,close\n" + "".join(rows)


def series(group, folder, name, save, encoding):
    return prepared(folder, group, save(bars_text(name)), encoding).symbols


def transactions(folder, name, save, encoding):
    text = random_transactions().write_csv().replace("channel", "merchant_id")
    for channel in ("chip", "web", "swipe"):
        text = text.replace(channel, name)
    frame = prepared(folder, "transactions", save(text), encoding).frame
    return frame["merchant"].unique().to_list()


def corpus(folder, name, save, encoding):
    text = "text\n" + "".join(f"{name} is number {number}.\n" for number in range(200))
    found = prepared(folder, "corpus", save(text), encoding)
    passages = (each for split in SPLITS for each in corpora.passages_of(found, "text", split))
    return list({each.split()[0] for each in passages})


def captioned(folder, name, save, encoding, *, beside):
    captions.write_photos(folder, images := [f"{number}.jpg" for number in range(12)])
    if beside:
        for image in images:
            (folder / image).with_suffix(".txt").write_bytes(save(f"{name}\n{name}\n"))
        found = prepared(folder, "captions", save(f"{name}\n{name}\n"), encoding, "0.txt", folder)
    else:
        text = "image,caption\n" + "".join(f"{image},{name}\n" for image in images)
        found = prepared(folder, "captions", save(text), encoding)
    return list({caption for entry in found.entries for caption in entry.captions})


def clips(folder, name, save, encoding, *, beside):
    (folder / "a.mp4").write_bytes(b"a")
    if beside:
        found = prepared(folder, "video", save(f"{name}\n{name}"), encoding, "a.txt", folder)
    else:
        found = prepared(folder, "video", save(f"path,cap\na.mp4,{name}\nb.mp4,{name}"), encoding)
    return list({line for entry in found.listing.entries for line in entry.caption.split("\n")})


READERS = {
    "bars": partial(series, "bars"),
    "table": partial(series, "table"),
    "transactions": transactions,
    "corpus": corpus,
    "captions": partial(captioned, beside=False),
    "a text for each image": partial(captioned, beside=True),
    "video": partial(clips, beside=False),
    "a text for each clip": partial(clips, beside=True),
}


def with_a_stray_byte(text):
    before, _, after = text.rpartition("é")
    return before.encode() + b"\xe9" + after.encode()


@pytest.mark.parametrize("reader", READERS)
def test_a_stray_byte_never_makes_two_names_of_one(reader, tmp_path):
    with pytest.raises(UserError, match=r"line [\d,]+ has the byte 0xE9.* [Mm]end that line"):
        READERS[reader](tmp_path, "Nestlé", with_a_stray_byte, None)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("name", "encoding", "told"),
    [("Nestlé", "cp1252", None), ("Nestlé", "utf-16", None), ("Łódź", "cp1250", "windows-1250")],
)
def test_names_are_read_as_they_were_written(reader, name, encoding, told, tmp_path):
    assert READERS[reader](tmp_path, name, lambda text: text.encode(encoding), told) == [name]


@pytest.mark.parametrize("reader", ["bars", "table", "transactions", "corpus"])
def test_the_option_is_part_of_the_caches_key(reader, tmp_path):
    read = partial(READERS[reader], tmp_path, "Łódź", lambda text: text.encode("cp1250"))
    assert read("cp1252") != read("cp1250") == ["Łódź"]


def test_one_symbol_in_files_of_several_encodings_stays_one(tmp_path):
    header, *rows = bars_text("Сбер").splitlines(keepends=True)  # noqa: RUF001
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for part, encoding in enumerate(["utf-8", "cp1251", "utf-16"]):
            archive.writestr(f"{part}.csv", "".join([header, *rows[part::3]]).encode(encoding))
    bars = trainshed.read_bars(tmp_path / "all.zip", encoding="cp1251")
    assert bars["symbol"].to_list() == ["Сбер"] * len(DAYS)  # noqa: RUF001


def test_inspect_prints_to_a_terminal_without_accents(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_bytes(bars_text("Nestlé").encode())
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command(["inspect", str(path)]) == 0
    assert b"Nestl? " in terminal.buffer.getvalue()


def test_padding_with_nuls_makes_no_other_symbol(tmp_path):
    (path := tmp_path / "a.csv").write_text(bars_text("AAA").replace("AAA", "AAA\0\0", 3))
    assert trainshed.read_bars(path)["symbol"].to_list() == ["AAA"] * len(DAYS)


def test_inspect_takes_the_option_and_shows_the_encoding_of_the_whole_file(tmp_path, capsys):
    plain = "".join(bars_text(f"S{number}").partition("\n")[2] for number in range(15))
    header, _, last = bars_text("Żywiec").partition("\n")
    (path := tmp_path / "a.csv").write_bytes(f"{header}\n{plain}{last}".encode("cp1250"))
    assert command(["inspect", str(path), "data.encoding=cp1250", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert "Żywiec" in [each["symbol"] for each in summary["series"]]
    assert summary["layouts"][0]["facts"]["encoding"] == "cp1250"
    for wrong in ("cp9999", "base64"):
        assert command(["inspect", str(path), f"data.encoding={wrong}"]) == 2
        assert f"'{wrong}' is not an encoding" in capsys.readouterr().err


def test_a_run_stored_without_the_key_may_be_given_it():
    tree = Composer().config([]).dump()
    del tree["data"]["encoding"]
    stored = RunConfig.model_validate(tree)
    amended = Composer().amend(stored, ["data.encoding=cp1251"])
    assert amended.dump()["data"]["encoding"] == "cp1251"
    assert not differences(identity(stored), identity(amended))


def test_only_a_run_from_before_data_where_may_be_given_it():
    tree = Composer().config([]).dump()
    newer = RunConfig.model_validate(tree)
    older = RunConfig.model_validate(
        tree | {"data": {key: value for key, value in tree["data"].items() if key != "where"}}
    )

    def changes(stored, data):
        run = SimpleNamespace(provenance=lambda: SimpleNamespace(data=data))
        return _changed_settings(run, stored, Composer().amend(stored, ["data.where.SERIES=EQ"]))

    recorded = Data(fingerprint="0", summary={}, warnings=[])
    assert not changes(older, recorded)
    assert changes(older, None)  # there are no rows to compare
    assert changes(newer, recorded) == ["  data.where.SERIES: null -> EQ"]
