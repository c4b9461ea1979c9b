"""Doing what a table's refusal says gives the right data."""

import re
import shlex
from datetime import date, datetime, timedelta

import pytest

from tests.support.table_files import ends, inspected, labelled, saved, spans, value
from trainshed.errors import UserError

DAYS = [date(2024, 1, 1) + timedelta(day) for day in range(60)]
HOURS = [datetime(2024, 1, 1) + timedelta(hours=6 * step) for step in range(200)]
MONTHS = [date(year, month, 1) for year in range(1949, 1954) for month in range(1, 13)]
DAILY, MONTHLY = (60, "2024-01-01", "2024-02-29"), (60, "1949-01-01", "1953-12-01")
_OVERRIDE = re.compile(r"'data\.\w+=[^']*'|data\.\w+=[^\s]*[^\s.,;]")


def advice(path, *words):
    """The overrides that the refusal offers, as a shell would pass them on."""
    with pytest.raises(UserError) as refusal:
        inspected(path, *words)
    offered = [shlex.split(each)[0] for each in _OVERRIDE.findall(str(refusal.value))]
    assert offered and not set(offered) & set(words)
    return offered


def oldest_first(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *reversed(rows)])


@pytest.mark.parametrize(
    ("name", "times", "form", "span"),
    [
        ("date", DAYS, "%y%m%d", DAILY),
        ("date", DAYS, "%d%m%y", DAILY),
        ("date", DAYS, "%d%m%Y", DAILY),
        ("date", DAYS, "%y/%m/%d", DAILY),
        ("date", HOURS, "%y-%m-%d %H:%M", (200, "2024-01-01T00:00:00", "2024-02-19T18:00:00")),
        ("Month", MONTHS, "%b-%y", MONTHLY),
        ("date", MONTHS, "%m/%y", MONTHLY),
        ("date", DAYS[:12], "%d/%m/%Y", (12, "2024-01-01", "2024-01-12")),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_times(tmp_path, name, times, form, span):
    path = saved(tmp_path, labelled(name, [format(time, form) for time in times]))
    found = inspected(path, advice(path)[0])
    assert (spans(found), ends(found)) == ({"y": span}, {"y": (value(0), value(len(times) - 1))})


def test_a_format_that_fits_nothing(tmp_path):
    path = saved(tmp_path, labelled("Month", [f"{month:%b %y}" for month in MONTHS]))
    offered = advice(path, "data.time_format=%d.%m.%Y")
    assert spans(inspected(path, offered[-1])) == {"y": MONTHLY}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ds", [f"{year}-01-01" for year in range(1650, 1710)]),
        ("Period", [f"{year} Q{quarter}" for year in range(1600, 1615) for quarter in range(1, 5)]),
        ("Period", [f"round {step} of 60" for step in range(60)]),
        ("date", [day for day in DAYS[:30] for _ in "ab"]),
    ],
    ids=["too early", "early quarters", "labels", "two rows a day"],
)
def test_rows_as_steps(tmp_path, name, labels):
    path = saved(tmp_path, oldest_first(labelled(name, labels)))
    found = inspected(path, advice(path)[-1])
    assert (spans(found), ends(found)) == ({"y": (60, 0, 59)}, {"y": (value(0), value(59))})


def test_steps_that_look_like_dates(tmp_path):
    path = saved(tmp_path, labelled("time", [f"{day:%y%m%d}" for day in DAYS]))
    assert spans(inspected(path, advice(path)[-1])) == {"y": (60, 240101, 240229)}


def test_two_columns_of_dates(tmp_path):
    path = saved(tmp_path, labelled("sold,paid", [f"{d},{d + timedelta(9)}" for d in DAYS]))
    assert spans(inspected(path, advice(path)[0])) == {"y": DAILY}


@pytest.mark.parametrize("given", [[], ["data.series=Region"]])
@pytest.mark.parametrize("second", ["Purpose", "trip kind"])
def test_series_that_are_not_told_apart(tmp_path, given, second):
    keys = [(region, purpose) for region in ("North", "South") for purpose in (1, 2, 3)]
    rows = [
        f"{day},{day:%A},{region},{purpose},{(row + index) % 5},{value(row) + index}"
        for row, day in enumerate(DAYS)
        for index, (region, purpose) in enumerate(keys)
    ]
    path = saved(tmp_path, "\n".join([f"date,weekday,Region,{second},guests,y", *rows]))
    found = inspected(path, "data.target=y", *advice(path, "data.target=y", *given))
    assert spans(found) == {f"{region}/{purpose}": DAILY for region, purpose in keys}
    assert ends(found)["South/3"] == (value(0) + 5, value(59) + 5)


def test_either_layout(tmp_path):
    rows = [["id", *(f"V{i}" for i in range(1, 11))]]
    rows += [[name, *(value(i) * n for i in range(10))] for n, name in enumerate("abc", 1)]
    path = saved(tmp_path, "\n".join(",".join(map(str, row)) for row in rows))
    by_rows, by_columns = (ends(inspected(path, word)) for word in advice(path))
    assert (by_rows["c"], by_columns["V2"]) == ((300, 384), (104, 312))


def test_either_decimal_mark(tmp_path):
    rows = [f"{day};{row % 7 + 1},{value(row)}" for row, day in enumerate(DAYS)]
    path = saved(tmp_path, "\n".join(["date;y", *rows]))
    assert [ends(inspected(path, word))["y"][0] for word in advice(path)] == [1100, 1.1]


def test_a_cell_that_is_no_number(tmp_path):
    text = labelled("date", DAYS).replace(",104", ",about 104")
    with pytest.raises(UserError, match=r"'about 104' is not a number\. Mend that cell, or empty"):
        inspected(saved(tmp_path, text))
    assert spans(inspected(saved(tmp_path, text.replace("about 104", "")))) == {"y": DAILY}


def test_the_real_table_with_two_keys(real_data):
    path = real_data / "cases/quarter-and-week-labels/two_keys.csv"
    assert advice(path, "data.series=Region") == ["data.series=[Region,Purpose]"]
