"""Random bars, written in a random layout, read back the same or are refused for a stated doubt."""

import bz2
import csv
import gzip
import io
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import zstandard
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.support.bar_files import VALUES, load, save, walk
from trainshed.errors import UserError

HEADERS = [
    ["Date", "Time", "Open", "High", "Low", "Close", "Volume"],
    ["<DATE>", "<TIME>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<TICKVOL>"],
    ["Datum", "Uhrzeit", "Eröffnung", "Hoch", "Tief", "Schlusskurs", "Stücke"],
    ["Date", "Heure", "Ouverture", "Plus haut", "Plus bas", "Clôture", "Volume"],
    ["Fecha", "Hora", "Apertura", "Máximo", "Mínimo", "Cierre", "Volumen"],
    ["Data", "Ora", "Apertura", "Massimo", "Minimo", "Ultimo", "Vol."],
    ["day", "time", "SPY.Open", "SPY.High", "SPY.Low", "SPY.Close", "SPY.Volume"],
    None,
]
DATES = [
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%b %d, %Y",
    "%d-%b-%y",
]
CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.000", "%I:%M %p", "%H%M%S"]
MARKS = [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\N{NO-BREAK SPACE}", ",")]

layouts = st.fixed_dictionaries(
    {
        "header": st.sampled_from(HEADERS),
        "order": st.permutations(range(7)),
        "date": st.sampled_from(DATES),
        "clock": st.sampled_from(CLOCKS),
        "time": st.sampled_from(["joined", "split", 1, 10**3, 10**6, 10**9]),
        "marks": st.sampled_from(MARKS),
        "currency": st.sampled_from(["{}", "${}", "{} €"]),
        "separator": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "title": st.sampled_from(
            [[], [["Prices"], []], [["Exported", "2024-05-01"], ["By", "me"]]]
        ),
        "newest_first": st.booleans(),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "pack": st.sampled_from([bytes, gzip.compress, bz2.compress, zstandard.compress]),
    }
)
series = st.builds(
    walk,
    rows=st.sampled_from([3, 25, 260]),
    start=st.dates(datetime(1995, 1, 1).date(), datetime(2030, 1, 1).date()).map(
        lambda day: datetime(day.year, day.month, day.day)
    ),
    step=st.sampled_from([timedelta(minutes=5), timedelta(hours=1), timedelta(days=1)]),
    level=st.sampled_from([8.0, 990.0, 45_000.0]),
    seed=st.integers(0, 9),
)


def cells(bar, layout):
    time, *prices, volume = bar
    marks = str.maketrans(dict(zip(",.", layout["marks"], strict=True)))
    day, clock = time.strftime(layout["date"]), time.strftime(layout["clock"])
    if layout["time"] == "joined":
        day = f"{day} {clock}"
    elif layout["time"] != "split":
        day = str(int((time - datetime(1970, 1, 1)).total_seconds()) * layout["time"])
    numbers = [layout["currency"].format(f"{price:,.2f}".translate(marks)) for price in prices]
    return [day, clock, *numbers, f"{volume:,.0f}".translate(marks)]


def written(bars, layout):
    rows = [cells(bar, layout) for bar in bars.iter_rows()][:: -1 if layout["newest_first"] else 1]
    order = layout["order"] if layout["header"] else range(7)
    order = [i for i in order if i != 1 or layout["time"] == "split"]
    text = io.StringIO(newline="")
    writer = csv.writer(
        text,
        delimiter=layout["separator"],
        quoting=layout["quoting"],
        lineterminator=layout["line_end"],
    )
    writer.writerows(layout["title"])
    writer.writerows([row[i] for i in order] for row in filter(None, [layout["header"], *rows]))
    return layout["pack"](text.getvalue().encode(layout["encoding"]))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(series, layouts)
def test_bars_survive_any_layout(bars, layout):
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder, "bars.csv"), written(bars, layout))
        try:
            read = load(path)
        except UserError as error:
            event("day or month first")
            assert "data.dayfirst" in str(error)
            assert bars["time"].dt.day().max() <= 12
            read = load(path, dayfirst=layout["date"].startswith("%d"))
    found = read.frame.select(pl.col("time").dt.replace_time_zone(None), *VALUES)
    assert found.rows() == bars.rows()
    assert read.dropped == {}
