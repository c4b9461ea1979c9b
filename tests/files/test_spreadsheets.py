import csv

import polars as pl
import pytest

from trainshed.files.spreadsheets import escape_formula
from trainshed.tables.writing import _write_csv

FORMULAS = [
    "=1+1",
    "+A1",
    "-1-1",
    "@SUM(A1)",
    "\t=1",
    "\r=1",
    "\n=1",
    "  =1",
    "\uff1d1+1",
    "-1\n=2",
]
TEXTS = ["AAPL", "a=b", "-727612", "+1.5e-3", " x", "'=1"]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(FORMULAS + TEXTS)])
def test_formulas_are_escaped_in_cells_and_headers_and_nothing_else_is(kind, tmp_path):
    expected = [*(f"'{each}" for each in FORMULAS), *TEXTS]
    assert list(map(escape_formula, FORMULAS + TEXTS)) == expected
    frame = pl.DataFrame({"=name": pl.Series([*FORMULAS, *TEXTS, None], dtype=kind), "n": -1.5})
    _write_csv(frame.clear(), iter([frame[:3], frame[3:]]), path := tmp_path / "a.csv")
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["'=name", "n"], *([t, "-1.5"] for t in [*expected, ""])]
