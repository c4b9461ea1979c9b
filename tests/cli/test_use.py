import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trainshed
from tests.support.panels import two_symbols
from tests.support.trained import assert_reproduces, finished
from trainshed.cli.main import run as command
from trainshed.tables import writing

ZONE = "America/New_York"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("use")
    return finished(folder, two_symbols(160), "model=mamba2", f"data.timezone={ZONE}")


@pytest.fixture
def data(run):
    return run.parent / "AAA.parquet"


def predict(*words):
    return command(["predict", *map(str, words)])


def test_both_formats_hold_every_prediction(run, data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writing, "_ROWS_A_WRITE", 10)
    expected, out = trainshed.load(run).predict(data), tmp_path / "new [folder]"
    assert predict(run, data, "--out", out / "all.parquet") == 0
    assert f"Wrote {len(expected):,} rows" in capsys.readouterr().out
    assert_frame_equal(written := pl.read_parquet(out / "all.parquet", glob=False), expected)
    assert_reproduces(run, written)

    assert predict(run, data, "--out", out / "all.csv") == 0
    text = pl.read_csv(out / "all.csv", glob=False)
    assert text["time"][0] == "2021-01-05T09:00:00-05:00"
    time = pl.col("time").str.to_datetime(time_unit="ns", time_zone=ZONE)
    assert_frame_equal(text.with_columns(time), expected)
    assert len(list(out.iterdir())) == 2


def test_without_out_the_newest_forecasts_are_printed(run, data, capsys):
    assert predict(run, data) == 0
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    newest = trainshed.load(run).predict(data, newest=True)
    assert header == newest.drop("actual").columns
    assert [row[0] for row in rows] == ["AAA", "AAA", "BBB", "BBB"]
    assert [float(row[header.index("price_q0.9") - len(header)]) for row in rows] == pytest.approx(
        list(newest["price_q0.9"])
    )


def test_options_are_words_and_a_long_table_is_cut(run, data, capsys):
    assert predict(run, data, "newest=false") == 0
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 1 + 40
    assert "first 40 rows" in printed.err


def test_a_file_under_another_name(run, data, tmp_path, capsys):
    pl.read_parquet(data).filter(symbol="BBB").drop("symbol").write_csv(new := tmp_path / "new.csv")
    out = tmp_path / "results" / "newest.csv"
    assert predict(run, new, "--out", out) == 2
    assert "--symbol" in capsys.readouterr().err and not out.parent.exists()
    assert predict(run, new, "--symbol", "BBB", "--newest", "--out", out) == 0
    assert pl.read_csv(out)["symbol"].to_list() == ["BBB", "BBB"]


def test_mistakes_exit_with_2(run, data, tmp_path, capsys):
    for words, message in [
        (["predict", run, data, "--out", tmp_path / "a.xlsx"], ".csv or .parquet"),
        (["predict", run, data, "--out", data], "the file being read"),
        (["predict", run, tmp_path / "absent.csv"], "absent.csv"),
        (["predict", tmp_path / "nowhere", data], "no run at"),
        (["predict", run, data, "newst=true"], "Did you mean newest? Its options and their"),
        (["predict", run, data, "newest=often"], "newest=often: must be true or false"),
        (["predict", run, data, "another.csv"], "in quotes"),
        (["export", run, "--out", tmp_path / "a.pt"], ".onnx"),
    ]:
        assert command(list(map(str, words))) == 2
        assert message in capsys.readouterr().err


def test_new_data_may_be_in_another_code_page_than_in_training(run, data, tmp_path, capsys):
    bars, model = pl.read_parquet(data), trainshed.load(run)
    text = bars.with_columns(note=pl.lit("Газпром")).write_csv()
    (file := tmp_path / "new.csv").write_bytes(text.encode("cp1251"))
    assert predict(run, file) == 2
    assert "name it: encoding=cp1251" in capsys.readouterr().err
    assert predict(run, file, "encoding=cp9999") == 2
    assert "is not an encoding" in capsys.readouterr().err
    assert predict(run, file, "data.encoding=cp1251") == 0
    assert_frame_equal(model.predict(file, encoding="cp1251"), model.predict(data))
