"""`data.sheet` and `data.where`, and headers with merged cells."""

from datetime import date

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from tests.support.advice import followed
from tests.support.bar_files import load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.tables.table import read_table

SALES = pl.DataFrame(
    {
        "day": [date(2024, 1, day) for day in (1, 1, 2, 2, 3, 3)],
        " Shop Type ": [" web", "mall"] * 3,
        "店": [1, 2, 1, 2, 3, 3],
        "promo": [True, False, False, False, True, True],
        "sold": [10, 20, 30, 40, 50, 60],
    }
)
NOTES = pl.DataFrame({"Column": ["day", "sold"], "Meaning": ["The date", "Pieces sold"]})


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, frame in sheets.items():
            frame.rename(str.strip).write_excel(book, name)
    return path


@pytest.fixture(params=["csv", "parquet", "xlsx", "ndjson", "frame"])
def sales(request, tmp_path):
    path = tmp_path / f"sales.{request.param}"
    if request.param == "xlsx":
        return workbook(path, Sales=SALES)
    if request.param == "frame":
        return SALES
    getattr(SALES, f"write_{request.param}")(path)
    return path


def test_where_keeps_the_same_rows_in_every_format(sales):
    for where, sold in [
        ({"shop_type": "web"}, [10, 30, 50]),
        ({"column_3": [2, 3]}, [20, 40, 50, 60]),
        ({"day": "2024-01-02"}, [30, 40]),
        ({"promo": True, "shop_type": "mall"}, [60]),
    ]:
        assert read_table(sales, where=where)["sold"].to_list() == sold


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"prom": True}, "no such column. Did you mean promo"),
        ({"shop_type": "Web"}, "no row has 'Web'. The column has 'web', 'mall'"),
        ({"shop_type": "web", "column_3": 2}, "all the conditions"),
    ],
)
def test_a_condition_that_nothing_meets_is_refused(tmp_path, where, message):
    for data in (SALES, save(tmp_path / "sales.csv", SALES)):
        with pytest.raises(UserError, match=message):
            read_table(data, where=where)


def test_a_file_of_a_folder_may_have_no_row_that_is_kept(tmp_path):
    save(tmp_path / "a.csv", SALES.head(4))
    save(tmp_path / "b.csv", SALES.tail(2))
    assert read_table(tmp_path, where={"column_3": 3})["sold"].to_list() == [50, 60]


def test_sheets_of_notes_are_passed_over(tmp_path):
    warnings = []
    frame = read_table(workbook(tmp_path / "b.xlsx", Notes=NOTES, Data=SALES), warn=warnings.append)
    assert frame["sold"].equals(SALES["sold"])
    assert "sheet Notes" in warnings[0]


def test_unlike_sheets_are_refused_with_the_largest_first(tmp_path):
    sheets = {"Totals": SALES.group_by("day").agg(pl.sum("sold")), "All days, 2024": SALES}
    path = workbook(tmp_path / "b.xlsx", **sheets)
    assert followed(lambda **keys: read_table(path, **keys))["sold"].equals(SALES["sold"])
    assert read_table(path, sheet="totals").shape == (3, 2)
    with pytest.raises(UserError, match=r"no sheet 'Total'.*Did you mean Totals"):
        read_table(path, sheet="Total")


def test_sheets_of_bars_can_be_chosen(tmp_path):
    path = workbook(tmp_path / "b.xlsx", AAA=walk(), BBB=walk(seed=1), CCC=walk(seed=2))
    assert same_bars(load(path, sheet="BBB"), walk(seed=1))
    assert set(load(path, sheet=["AAA", "CCC"]).frame["symbol"]) == {"AAA", "CCC"}


@pytest.mark.parametrize("start", [0, 2])
def test_a_symbol_that_is_merged_over_its_rows_stands_in_each(tmp_path, start):
    each = {"AAA": walk(), "BBB": walk(seed=1)}
    frames = {name: bars.to_pandas().set_index("time") for name, bars in each.items()}
    with pd.ExcelWriter(tmp_path / "long.xlsx", engine="xlsxwriter") as book:
        NOTES.to_pandas().to_excel(book, sheet_name="Notes", index=False)
        pd.concat(frames, names=["ticker"]).to_excel(book, startrow=start, startcol=start)
    bars = load(tmp_path)
    assert same_bars(bars, pl.concat(each.values()))
    assert bars.frame["symbol"].to_list() == ["AAA"] * 40 + ["BBB"] * 40


@pytest.mark.parametrize("ticker_first", [False, True])
def test_a_merged_header_names_every_column_below_it(tmp_path, ticker_first):
    each = {"AAA": walk(), "BBB": walk(seed=1), "CCC": walk(seed=2)}
    frames = {k: bars.to_pandas().set_index("time").rename_axis("Date") for k, bars in each.items()}
    wide = pd.concat(frames, axis=1, names=["Ticker", "Price"])
    wide = wide if ticker_first else wide.swaplevel(axis=1).sort_index(axis=1)
    wide.to_excel(tmp_path / "wide.xlsx", engine="xlsxwriter")
    frame = load(tmp_path).frame
    for name, bars in each.items():
        assert frame.filter(symbol=name).select(bars.columns).rows() == bars.rows()
    name = "BBB close" if ticker_first else "close BBB"
    assert read_table(tmp_path)[name].to_list() == each["BBB"]["close"].to_list()
