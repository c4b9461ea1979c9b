"""The `held` file of `predict`, as people save it."""

import polars as pl
import pytest

from trainshed.errors import UserError
from trainshed.workloads.forecasting.holdings import read_holdings

SYMBOLS = ["0700", "@ES", "NA", "AAPL"]


def held(folder, text, encoding="utf-8"):
    (path := folder / "book.csv").write_text(text, encoding)
    return read_holdings(str(path), SYMBOLS).tolist()


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("symbol,position\n0700,0.25\n", [0.25, 0, 0, 0]),
        ("symbol,position\n700,0.25\n", [0.25, 0, 0, 0]),
        ("symbol,position\nNA,-0.25\n", [0, 0, -0.25, 0]),
        ("symbol,horizon,position\n'@ES,1,0.5\n'@ES,2,0.5\nNA,1,\n", [0, 0.5, 0, 0]),
        ("Ticker;Weight\n aapl ;0,25\n\nNA;-0,5\n", [0, 0, -0.5, 0.25]),
        ("Symbol,Position,Weight\nAAPL,3,25%\n", [0, 0, 0, 0.25]),
        ("My book\n\nsymbol,position\nAAPL,0.25\nNA,0.5\n", [0, 0, 0.5, 0.25]),
        ("symbol,position\n", [0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_spelling_gives_the_weights(tmp_path, text, weights, encoding):
    assert held(tmp_path, text, encoding) == weights


def test_an_exact_name_wins_over_a_like_one(tmp_path):
    pl.DataFrame({"symbol": ["BCpC"], "position": [0.5]}).write_parquet(tmp_path / "b.parquet")
    assert read_holdings(str(tmp_path / "b.parquet"), ["BCPC", "BCpC"]).tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,shares\nAAPL,1", "the columns symbol and position"),
        ("symbol,position\nAAPL,200", "not a number of shares"),
        ("symbol,position\nAAPL,8\nNA,-8", "percentage points"),
        ("symbol,position\nAAPL,0.1\nAAPL,0.1", "AAPL several positions"),
    ],
)
def test_what_is_no_book_of_weights_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        held(tmp_path, text)
