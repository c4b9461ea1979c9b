"""Arrow and JSON give the rows that CSV gives, and so does text with other marks in it."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest
from pyarrow import feather

from tests.support.advice import followed
from tests.support.bar_files import VALUES, as_csv, load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.files import limits, parts
from trainshed.tables.table import read_table

BARS = walk(30, start=datetime(2024, 1, 16, 9, 30), step=timedelta(minutes=5))
EPOCHS = BARS.with_columns(pl.col("time").dt.epoch("ms"))
LETTERS = EPOCHS.rename(lambda name: name[0])
TEXTS = BARS.with_columns(pl.col("time").dt.to_string("%Y-%m-%d %H:%M:%S"))
ORIENTS = ("records", "columns", "index", "split", "table")


def assert_bars(path, symbol, **options):
    frame = load(path, **options).frame.with_columns(pl.col("time").dt.replace_time_zone(None))
    assert frame.select(BARS.columns).rows() == BARS.rows()
    assert set(frame["symbol"]) == {symbol}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("X.feather", lambda path: feather.write_feather(BARS.to_arrow(), path, chunksize=7)),
        ("X.arrow", lambda path: BARS.write_ipc(path, compression="zstd")),
        ("X.arrows", BARS.write_ipc_stream),
        ("X.jsonl", TEXTS.write_ndjson),
        (
            "X.ndjson.gz",
            lambda path: path.write_bytes(gzip.compress(EPOCHS.write_ndjson().encode())),
        ),
        ("X.json", lambda path: save(path, f"// today\n```json\n{TEXTS.write_json()}\n```\n")),
        ("X.json", lambda path: save(path, json.dumps(TEXTS.to_dicts(), indent=2), "utf-16")),
    ],
)
def test_a_folder_of_one_format(tmp_path, name, write):
    write(tmp_path / name)
    assert_bars(tmp_path, "X")
    assert read_table(tmp_path)[VALUES].rows() == BARS[VALUES].rows()


@pytest.mark.parametrize("orient", ORIENTS)
@pytest.mark.parametrize("indexed", [False, True])
def test_json_as_pandas_writes_it(tmp_path, orient, indexed):
    frame = BARS.to_pandas()
    frame = frame.set_index("time") if indexed and orient != "records" else frame
    frame.to_json(tmp_path / "X.json", orient=orient, date_format="iso")
    assert_bars(tmp_path, "X")


@pytest.mark.parametrize(
    ("answer", "symbol"),
    [
        (EPOCHS.rows(), "X"),
        ({"ticker": "ACME", "status": "OK", "results": LETTERS.to_dicts()}, "ACME"),
        ({"bars": {"ACME": LETTERS.to_dicts()}, "next_page_token": None}, "ACME"),
        ({"s": "ok", **LETTERS.to_dict(as_series=False)}, "X"),
        ({"data": {"columns": BARS.columns, "data": TEXTS.rows()}}, "X"),
        ([{"results": page.to_dicts()} for page in LETTERS.iter_slices(12)], "X"),
        (
            {
                "Meta Data": {"2. Symbol": "ACME"},
                "Time Series (5min)": {
                    time: {
                        f"{i}. {name}": str(x)
                        for i, (name, x) in enumerate(zip(VALUES, bar, strict=True), 1)
                    }
                    for time, *bar in TEXTS.reverse().rows()
                },
            },
            "ACME",
        ),
        (
            {
                "instrument": "EUR_USD",
                "candles": [
                    {"time": time, "volume": volume, "mid": dict(zip("ohlc", prices, strict=True))}
                    for time, *prices, volume in TEXTS.rows()
                ],
            },
            "EUR_USD",
        ),
        (
            {
                "chart": {
                    "result": [
                        {
                            "meta": {"symbol": "ACME", "validRanges": ["1d", "5d"]},
                            "timestamp": (EPOCHS["time"] // 1000).to_list(),
                            "indicators": {"quote": [BARS[VALUES].to_dict(as_series=False)]},
                        }
                    ]
                }
            },
            "ACME",
        ),
    ],
)
def test_the_table_inside_an_api_s_answer(tmp_path, answer, symbol):
    assert_bars(save(tmp_path / "X.json", json.dumps(answer)), symbol)


def test_a_list_of_volumes_beside_a_list_of_prices_is_no_symbol(tmp_path):
    lists = {"prices": EPOCHS["time", "close"].rows(), "volumes": EPOCHS["time", "volume"].rows()}
    bars = followed(partial(load, save(tmp_path / "X.json", json.dumps(lists))))
    assert same_bars(bars, BARS.select("close"))


def test_records_keep_long_ids_and_may_nest_or_lack_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(parts.Part.decoded, "__defaults__", (50,))
    records = [{"at": "2024-01-02T09:30:00Z", "user": {"id": 2**53 + i}} for i in range(9)]
    records[-1] |= {"amount": 1.125, "paid": True}
    frame = read_table(save(tmp_path / "t.jsonl", "\n".join(map(json.dumps, records))))
    assert frame.columns == ["at", "user.id", "amount", "paid"]
    assert frame.row(-1) == (datetime(2024, 1, 2, 9, 30, tzinfo=UTC), 2**53 + 8, 1.125, True)
    assert frame["amount"].null_count() == 8


def test_broken_or_huge_json_is_refused_by_cause(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"not valid JSON.*line 30"):
        load(save(tmp_path / "X.jsonl", TEXTS.write_ndjson()[:-9]))
    monkeypatch.setattr(limits, "JSON_BYTES", 1000)
    with pytest.raises(UserError, match="Save it as JSON lines"):
        load(save(tmp_path / "X.json", TEXTS.write_json()))
    assert_bars(save(tmp_path / "X.jsonl", TEXTS.write_ndjson()), "X")


def test_beside_other_tables_arrow_and_json_are_named_unless_copies_or_metadata(tmp_path):
    save(tmp_path / "X.csv", BARS)
    BARS.write_ipc(tmp_path / "X.feather")
    save(tmp_path / "metadata.json", "{}")
    assert not load(tmp_path).warnings
    TEXTS.write_json(tmp_path / "Y.json")
    assert "Y.json" in load(tmp_path).warnings[0]
    assert_bars(tmp_path / "*.json", "Y")


@pytest.mark.parametrize("text", ["red;large", "a; b; c; d; e; f; g; h", "x|y", "1;2"])
@pytest.mark.parametrize("name", ["tags", "colour;size"])
def test_another_separator_inside_the_text_of_every_row(tmp_path, text, name):
    path = save(tmp_path / "X.csv", BARS.with_columns(pl.lit(text).alias(name)))
    assert_bars(path, "X")
    assert set(read_table(path)[name]) == {text}


def test_commas_inside_the_text_of_every_row_of_semicolons(tmp_path):
    frame = BARS.with_columns(note=pl.lit("a, b, c, d, e, f, g, h"))
    assert_bars(save(tmp_path / "X.csv", as_csv(frame, separator=";", decimal_comma=True)), "X")


@pytest.mark.parametrize("end", [",", ",,,", ";", ";;;"])
def test_separators_at_the_end_of_every_line(tmp_path, end):
    path = save(tmp_path / "X.csv", as_csv(BARS, line_terminator=f"{end}\n"))
    assert_bars(path, "X")
    assert read_table(path).columns == BARS.columns


@pytest.mark.parametrize("text", ["a,b\n1,2\n3,4\n\0", "a,b\n1,2\0\n3,4\n", "a\0,b\n1,2\n3,4\n"])
def test_one_nul_byte_costs_no_file(tmp_path, text):
    assert read_table(save(tmp_path / "t.csv", text)).to_dict(as_series=False) == {
        "a": [1, 3],
        "b": [2, 4],
    }
