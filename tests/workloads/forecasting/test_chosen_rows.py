"""`data.sheet` and `data.where` go from the command line to training, and on to `predict`."""

import polars as pl
import pytest
import xlsxwriter

import trainshed
from tests.support.bar_files import walk
from tests.support.trained import finished
from trainshed.cli.main import run
from trainshed.errors import UserError

SHARES = walk(300).with_columns(board=pl.lit("EQ"), venue=pl.lit(1))
DEALS = walk(300, seed=1).with_columns(board=pl.lit("BL"), venue=pl.lit(1))


@pytest.mark.parametrize("data", [[], ["data=table", "data.target=close"]], ids=["bars", "table"])
def test_predict_reads_the_sheet_and_the_rows_that_training_read(tmp_path, data):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        walk(300, seed=2).write_excel(book, "Old")
        pl.concat([DEALS, SHARES]).write_excel(book, "Now")
    words = [f"data.path={path}", "data.sheet=Now", "data.where.board=EQ", "data.where.venue=1"]
    model = trainshed.load(finished(tmp_path, SHARES, *data, *words))
    filtered = model.predict(SHARES.drop("board")).drop("symbol")
    assert len(filtered) > 100
    assert model.predict(path).drop("symbol").equals(filtered)
    if data:
        return
    # A class that training never met is refused, with a way through inspect.
    mixed = pl.concat([SHARES, DEALS.tail(1)]).rename({"board": "SERIES"})
    mixed.write_parquet(new := tmp_path / "new.parquet")
    with pytest.raises(UserError, match=r"data\.where\.SERIES=EQ.*inspect DATA KEY=VALUE --out"):
        model.predict(new)
    assert run(["inspect", str(new), "data.where.SERIES=EQ", f"--out={tmp_path}/bars.parquet"]) == 0
    assert model.predict(tmp_path / "bars.parquet").drop("symbol").equals(filtered)
