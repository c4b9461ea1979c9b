import pandas as pd
import pytest

from trainshed.tables.frequency import Frequency


def times(rule, zone=None, start="2019-01-01", count=70):
    return pd.date_range(start, periods=count, freq=rule, tz=zone, unit="ns").asi8


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("ME", "month end"),
        ("MS", "month"),
        ("BME", "month end, on a weekday"),
        ("BMS", "month, on a weekday"),
        ("QE", "quarter end"),
        ("QS", "quarter"),
        ("YS", "year"),
        ("W-FRI", "week"),
        ("4W", "4 weeks"),
        ("B", "business day"),
        ("D", "day"),
        ("h", "hour"),
        ("15min", "15 minutes"),
        ("bh", "hour"),
    ],
)
def test_the_next_times_are_those_of_pandas(rule, name, zone):
    whole = times(rule, zone, count=90)
    for seen in (57, 58, 59, 60, 68):  # each weekday, and the eve of summer time
        frequency = Frequency.of(whole[:seen], zone)
        assert frequency.name == name
        assert frequency.ahead(15).tolist() == whole[seen : seen + 15].tolist()


def test_hours_go_on_evenly_when_the_clocks_change():
    whole = times("h", "Europe/Berlin", "2023-10-20", 240)
    assert Frequency.of(whole[:210], "Europe/Berlin").ahead(30).tolist() == whole[210:].tolist()


def test_a_holiday_changes_nothing_that_follows():
    whole = times("B").tolist()
    frequency = Frequency.of(pd.Series(whole[:58] + whole[59:60]).to_numpy(), None)
    assert (frequency.name, frequency.ahead(10).tolist()) == ("business day", whole[60:])
