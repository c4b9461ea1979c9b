"""Many files: which of them are read, and which series they make."""

import gzip
import logging
import zipfile
from datetime import datetime, timedelta

import polars as pl
import pytest

from tests.support.bar_files import as_csv, load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.files import parts
from trainshed.tables import scan

BARS = walk()
EARLY, LATE, OTHER = BARS.head(20), BARS.tail(20), walk(seed=1)


@pytest.mark.parametrize(
    ("files", "series"),
    [
        ({"BTCUSDT-1d-2024-01.csv": EARLY, "BTCUSDT-1d-2024-02.csv": LATE}, {"BTCUSDT-1d": 40}),
        ({"X_202401.csv": EARLY, "X_202402.csv": LATE, "Y.csv": OTHER}, {"X": 40, "Y": 40}),
        ({"2023.csv": EARLY, "2024.csv": LATE}, {"prices": 40}),
        ({"X.csv": BARS.head(30), "X (1).csv": LATE}, {"X": 40}),
        ({"X/2023.csv": EARLY, "X/2024.csv": LATE, "Y/2024.csv": OTHER}, {"X": 40, "Y": 40}),
        ({"2023/X.csv": EARLY, "2024/X.csv": LATE}, {"X": 40}),
        ({"X/daily.csv": BARS, "Y/daily.csv": OTHER}, {"X": 40, "Y": 40}),
        ({"2018.HK.csv": BARS, "2020.HK.csv": OTHER}, {"2018.HK": 40, "2020.HK": 40}),
        ({"600519.csv": EARLY, "000001.csv": LATE}, {"600519": 20, "000001": 20}),
        ({"BRK.A.csv": BARS, "brk.b.us.txt": OTHER}, {"BRK.A": 40, "brk.b.us": 40}),
    ],
)
def test_series_are_named_after_their_files(tmp_path, files, series):
    for name, frame in files.items():
        save(tmp_path / "prices" / name, frame)
    assert dict(load(tmp_path / "prices").frame["symbol"].value_counts().iter_rows()) == series


def test_hive_partitions(tmp_path):
    for folder, frame in {
        "A%2FB/year=2023": EARLY,
        "A%2FB/year=2024": LATE,
        "007/year=2024": OTHER,
    }.items():
        (tmp_path / f"symbol={folder}").mkdir(parents=True)
        frame.write_parquet(tmp_path / f"symbol={folder}" / "part-0.parquet")
    assert set(load(tmp_path).frame["symbol"]) == {"007", "A/B"}
    assert same_bars(load(tmp_path / "symbol=*/*/*.parquet", symbols="A/B"), BARS)
    assert set(load(tmp_path / "symbol=007").frame["symbol"]) == {"007"}


def test_a_zip_is_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/X.csv", as_csv(BARS))
        archive.writestr("data/Y.csv.gz", gzip.compress(as_csv(OTHER).encode()))
        archive.writestr("__MACOSX/data/._X.csv", b"\0\5")
        archive.writestr("manifest.json", "{}")
    bars = load(tmp_path / "all.zip")
    assert (set(bars.frame["symbol"]), bars.warnings) == ({"X", "Y"}, [])


def test_data_of_another_format_in_a_zip_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("X.csv", as_csv(BARS))
        archive.writestr("X.json", BARS.write_json())
        archive.writestr("Y.json", OTHER.write_json())
    (warning,) = load(tmp_path).warnings
    assert warning.startswith("Skipped: Y.json in ")


def test_stray_files_do_no_harm_but_damaged_ones_are_refused(tmp_path):
    save(tmp_path / "X.csv", BARS)
    for name in ("metadata.json", ".DS_Store", "~$X.xlsx", "README.txt", "_SUCCESS", "empty.csv"):
        save(tmp_path / name, "")
    save(tmp_path / "dividends.csv", "Date,Dividends\n2024-01-02,0.5\n")
    save(tmp_path / "symbology.csv", "raw_symbol,instrument_id,date\nESH4,17077,2024-01-02\n")
    bars = load(tmp_path)
    assert same_bars(bars, BARS)
    assert len(bars.warnings) == 3 and all(text.startswith("Skipped") for text in bars.warnings)
    save(tmp_path / "Y.csv.gz", gzip.compress(as_csv(BARS).encode())[:-30])
    with pytest.raises(UserError, match=r"Y\.csv\.gz is damaged"):
        load(tmp_path)


def test_a_file_of_bars_that_cannot_be_read_is_not_skipped(tmp_path):
    save(tmp_path / "X.csv", BARS)
    save(tmp_path / "Y.csv", BARS.with_columns(time=pl.lit("soon")))
    with pytest.raises(UserError, match=r"Y\.csv"):
        load(tmp_path)


def test_one_file_settles_the_date_order_for_its_neighbours(tmp_path):
    for day in (2, 13):
        bars = walk(5, start=datetime(2024, 1, day), step=timedelta(hours=1))
        save(tmp_path / f"2024-01-{day:02}.csv", bars.write_csv(datetime_format="%d/%m/%Y %H:%M"))
    assert set(load(tmp_path).frame["time"].dt.month()) == {1}
    with pytest.raises(UserError, match=r"data\.dayfirst=true"):
        load(tmp_path / "2024-01-02.csv")


def test_a_long_file_is_decided_as_a_whole_and_shows_progress(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(parts.Part.blocks, "__defaults__", (701,))
    monkeypatch.setattr(scan, "EVERY_SECONDS", 0)
    bars = walk(400, step=timedelta(hours=1))
    noted = bars.with_columns(note=pl.lit("two\r\nlines"))
    text = noted.write_csv(datetime_format="%d/%m/%Y %H:%M", line_terminator="\r\n")
    with caplog.at_level(logging.INFO):
        read = load(save(tmp_path / "X.csv", text, "utf-16"))
    assert same_bars(read, bars) and not read.dropped
    assert "400 rows so far" in caplog.text
