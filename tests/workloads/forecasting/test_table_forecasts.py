"""`predict` on tables: the time that each forecast is for, and the rows that lie ahead."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import trainshed
from tests.support.table_files import labelled, saved, value
from tests.support.trained import finished
from trainshed.cli.main import run
from trainshed.errors import UserError
from trainshed.workloads.forecasting.table import TableSource
from trainshed.workloads.forecasting.table_ahead import target_times

ENDS = pl.date_range(date(2010, 1, 1), date(2018, 2, 1), "1mo", eager=True).dt.month_end()
LEVEL = 2_000_000_000


def shops(names="ab"):
    """The last two months are planned: they have prices and events, but no sales."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"region": "north", "shop": list(names)}).join(
        ENDS.to_frame("ds"), how="cross"
    )
    return table.with_columns(
        y=pl.when(pl.col("ds").dt.year() < 2018).then(
            LEVEL + pl.Series(rng.normal(0, 9, len(table)))
        ),
        price=rng.uniform(1, 2, len(table)),
        event=rng.choice(["plain", "sale"], len(table)),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    roles = "data.series=[region,shop]", "data.target=y", "data.known=[price,event]"
    history = shops().drop_nulls()
    return finished(tmp_path_factory.mktemp("shops"), history, "model=cfc", "data=table", *roles)


@pytest.fixture(scope="module")
def model(folder):
    return trainshed.load(folder)


def test_planned_rows_are_forecast_without_a_warning(model, caplog):
    forecasts = model.predict(shops(), newest=True)
    assert forecasts.select("symbol", pl.col("time", "target_time").dt.date()).rows() == [
        (f"north/{shop}", date(2017, 12, 31), due) for shop in "ab" for due in ENDS[-2:]
    ]
    assert caplog.messages == []


def test_stored_forecasts_carry_their_time(folder):
    stored = pl.read_parquet(folder / "predictions.parquet")
    later = pl.col("time").dt.offset_by(pl.format("{}mo", "horizon")).dt.month_end()
    assert stored["target_time"].to_list() == stored.select(later).to_series().to_list()


def test_history_alone_gives_no_stale_forecast(model, caplog):
    with pytest.raises(UserError, match=r"needs price, event in advance\. .* add 2 rows"):
        model.predict(shops().drop_nulls(), newest=True)
    partly = shops().filter(pl.col("y").is_not_null() | (pl.col("shop") == "a"))
    assert set(model.predict(partly, newest=True)["symbol"]) == {"north/a"}
    assert "No forecast for north/b" in caplog.text


def test_planned_rows_of_another_year_are_refused(model):
    late = pl.when(pl.col("y").is_null()).then(pl.col("ds").dt.offset_by("1y")).otherwise("ds")
    with pytest.raises(UserError, match="a row for 2019-01-31 where 2018-01-31 was due"):
        model.predict(shops().with_columns(late), newest=True)


def test_an_unseen_text_and_a_new_series_are_named(model, caplog):
    table = shops("abc").with_columns(pl.col("event").replace("sale", "Sale"))
    assert set(model.predict(table, newest=True)["symbol"]) == {"north/a", "north/b"}
    assert "'Sale', which training never saw" in caplog.text
    assert "No forecast for north/c" in caplog.text


def test_large_levels_are_printed_with_their_last_digits(folder, model, tmp_path, capsys):
    shops().write_csv(tmp_path / "new.csv")
    assert run(["predict", str(folder), str(tmp_path / "new.csv")]) == 0
    cells = capsys.readouterr().out.splitlines()[-1].split()
    shown = [float(cell) for cell in cells if cell.startswith(("1999999", "2000000"))]
    assert len(set(shown)) == 3
    np.testing.assert_allclose(shown, model.predict(shops()).row(-1)[-3:], rtol=0, atol=0.5)


def restored(path, folder, new=None, **settings):
    """A file's panel as a saved model would read it, and the times of its newest forecast."""
    config = TableSource.Config(path=str(path), context=4, horizon=2, **settings)
    stored = json.dumps(TableSource(config).prepare(folder, write=False).preprocessing)
    panel = TableSource.restore(json.loads(stored), str(path) if new is None else new)
    return panel, target_times(panel, panel.rows("live")[-1:]).to_list()


def test_quarters_go_on_into_the_next_year(tmp_path):
    labels = [f"{year} Q{quarter}" for year in range(2008, 2018) for quarter in range(1, 5)]
    panel, due = restored(saved(tmp_path, labelled("Quarter", labels)), tmp_path)
    assert (panel.values[-1], due) == (value(39), [datetime(2018, 1, 1), datetime(2018, 4, 1)])


@pytest.mark.parametrize("as_frame", [False, True], ids=["file", "frame"])
def test_every_option_applies_again(tmp_path, as_frame):
    days = [day for step in range(54) if (day := date(2024, 1, 1) + timedelta(step)).weekday() < 5]
    rows = [["id", "unit", *(f"{day:%d_%m_%y}" for day in days)]]
    rows += [
        ["1.10", unit, *(n * value(i) for i in range(40))] for n, unit in ((1, "kg"), (9, "g"))
    ]
    path = saved(tmp_path, "\n".join(",".join(map(str, row)) for row in rows))
    new = pl.read_csv(path, infer_schema=False) if as_frame else None
    settings = {"layout": "rows", "time_format": "%d_%m_%y", "where": {"unit": "kg"}}
    panel, due = restored(path, tmp_path, new, **settings)
    assert (panel.symbols, panel.values.tolist()) == (["1.10"], list(map(value, range(40))))
    assert due == [datetime(2024, 2, 26), datetime(2024, 2, 27)]  # after a Friday


def test_a_model_that_counted_months_as_steps_still_does(tmp_path):
    path = saved(tmp_path, labelled("date", [f"{end:%Y%m}" for end in ENDS]))
    config = TableSource.Config(path=str(path), time_format="steps")
    stored = TableSource(config).prepare(tmp_path, write=False).preprocessing
    del stored["config"]["time_format"]
    panel = TableSource.restore(stored, str(path))
    assert target_times(panel, panel.rows("live")[-1:]).to_list()[0] == 201803


def test_real_future_rows(real_data, tmp_path):
    cases = real_data / "cases/future-rows"
    config = TableSource.Config(
        path=str(cases / "history.csv"), target="y", known=["price", "event"]
    )
    stored = TableSource(config).prepare(tmp_path, write=False).preprocessing

    def warnings(name):
        return " ".join(TableSource.restore(stored, str(cases / f"{name}.csv")).warnings)

    assert warnings("good") == ""
    assert "'Sale'" in warnings("unseen_text") and "No forecast for c" in warnings("new_series")
    with pytest.raises(UserError, match="2024-05-01 where 2023-05-01 was due"):
        warnings("wrong_year")
