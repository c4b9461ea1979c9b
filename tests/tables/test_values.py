from datetime import UTC, date, datetime

import polars as pl
import pytest

from trainshed.errors import UserError
from trainshed.tables.conventions import Conventions, Undecided
from trainshed.tables.numbers import learn_decimal, parse_numbers
from trainshed.tables.times import parse_times, to_utc


def numbers(*texts):
    cells, conventions = pl.Series(texts), Conventions()
    learn_decimal([cells], conventions)
    return parse_numbers(cells, conventions).to_list()


def times(*values, clock=None):
    parsed = parse_times(pl.Series(values), Conventions(), clock and pl.Series(clock))
    return (to_utc(parsed) if parsed["offset"].count() else parsed["wall"]).to_list()


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "1,234.5": 1234.5,
        "1.234,5": 1234.5,
        "1 234,5": 1234.5,
        "1'234.5": 1234.5,
        "12,34,567.5": 1234567.5,
        "1.234.567": 1234567,
        "0,125": 0.125,
        " $1438.39": 1438.39,
        "-$5.25": -5.25,
        "R$ 12,50": 12.5,
        "12,50 €": 12.5,
        "(12.50)": -12.5,
        "\N{MINUS SIGN}3.5": -3.5,
        "66.74K": 66740,
        "1,2M": 1_200_000,
        "2,5 Mrd.": 2.5e9,
        "1.5E-05": 1.5e-5,
        "1,5E-05": 1.5e-5,
        "-1.10%": -0.011,
        "12,34.5": None,
        "1.2.3": None,
        "about 5": None,
        "5$5": None,
        "inf": None,
        "n/a": None,
    }.items(),
)
def test_numbers(text, value):
    assert numbers(text) == [value]


def test_the_column_settles_a_number_with_two_readings():
    assert numbers("1,234", "12,5") == [1.234, 12.5]
    assert numbers("1,234", "12.5") == [1234, 12.5]
    with pytest.raises(Undecided):
        numbers("1,234", "12")
    with pytest.raises(UserError, match=r"'12\.5' has a decimal point, but '12,5'"):
        numbers("12.5", "12,5")


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-14", "2024/3/14", "20240314", 20240314, "14.03.2024", "3/14/24", "14-Mar-24"),
        *("Mar 14, 2024", "Thursday, March 14th 2024", "14. März 2024", "14 de marzo de 2024"),
        *("45365", 45365.0, date(2024, 3, 14)),
    ],
)
def test_dates(value):
    assert times(value) == [datetime(2024, 3, 14)]


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-14T15:30:00", "2024.03.14 15:30", "20240314 153000", "20240314 1530"),
        *("20240314T153000", 202403141530, "3/14/2024 3:30 PM", "14.03.2024, 15:30:00.000"),
        "45365.6458333",
    ],
)
def test_times(value):
    assert times(value) == [datetime(2024, 3, 14, 15, 30)]


@pytest.mark.parametrize(
    "value",
    [
        *(
            "2024-03-14T15:30:00.000000000Z",
            "2024-03-14 21:00:00+05:30",
            "2024-03-14 11:30 EDT",
            "20240314 11:30:00 US/Eastern",
        ),
        *("14.03.2024 10:30:00.000 GMT-0500", "1710430200.0", "1.7104302E+12"),
        *(1710430200 * 10**power for power in (0, 3, 6, 9)),
    ],
)
def test_instants(value):
    assert times(value) == [datetime(2024, 3, 14, 15, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    "clock",
    [
        ["0:05", "15:30"],
        ["500", "153000"],
        [5, 1530],
        ["12:05 AM", "3:30 pm"],
        ["0.003472", "0.645833"],
    ],
)
def test_a_clock_beside_the_date(clock):
    expected = [datetime(2024, 3, 14, 0, 5), datetime(2024, 3, 14, 15, 30)]
    assert times("2024-03-14", "2024-03-14", clock=clock) == expected


def test_epochs_may_change_their_unit_or_reach_back_before_1970():
    assert len(set(times(1710430200, 1710430200_000, 1710430200_000_000))) == 1
    days = [datetime(year, 1, 20, tzinfo=UTC) for year in (1930, 1970, 1971, 2000, 2024)]
    assert times(*(int(day.timestamp()) * 1000 for day in days)) == days


@pytest.mark.parametrize(
    "bad", ["9999-12-31", "2024-02-30", "2024-03-14 25:00", "2024-03-14 9:30 CST", "7"]
)
def test_what_is_no_time_is_null(bad):
    assert times("2024-03-14", bad) == [datetime(2024, 3, 14), None]


def test_a_typed_date_beyond_nanoseconds_does_not_wrap_around():
    assert times(date(2024, 3, 14), date(9999, 12, 31)) == [datetime(2024, 3, 14), None]


def test_date_order_is_never_guessed():
    assert times("01/02/2024", "13/02/2024")[0] == datetime(2024, 2, 1)
    assert times("01/02/2024", "01/13/2024")[0] == datetime(2024, 1, 2)
    with pytest.raises(Undecided):
        times("01/02/2024", "01/03/2024")
    with pytest.raises(UserError, match="day first, but"):
        times("13/01/2024", "01/14/2024")
    with pytest.raises(UserError, match="year of two digits"):
        times("24/01/30", "24/01/31", "24/02/01")


@pytest.mark.parametrize("seconds", [1, 60, 3600, 86_400])
def test_dotnet_ticks_are_not_taken_for_the_nanoseconds_of_1990(seconds):
    with pytest.raises(UserError, match="NET ticks"):
        times(*(638_460_000_000_000_000 + step * seconds * 10**7 for step in range(3)))
    days = [datetime(1990, 3, day, tzinfo=UTC) for day in (1, 2, 5)]
    assert times(*(int(day.timestamp()) * 10**9 for day in days)) == days
