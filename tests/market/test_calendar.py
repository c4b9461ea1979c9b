from datetime import datetime

import numpy as np
import polars as pl
import pytest

from tests.support.panels import hours, prepared, random_bars


def projected_and_real(panel, rows):
    """The known inputs of the coming bars: as projected, and as they turned out."""
    projected = panel.windows(rows).known[:, panel.context :]
    return projected, panel.windows(rows + panel.horizon).known[:, : panel.context][
        :, -panel.horizon :
    ]


def every(step, end):
    return pl.datetime_range(datetime(1990, 1, 1), end, step, time_unit="ns", eager=True)


@pytest.mark.parametrize(
    "times",
    [
        hours(100),
        hours(30, every="5m").filter(
            hours(30, every="5m").dt.time() >= datetime(1, 1, 1, 9, 30).time()
        ),
        hours(900, 0, 1),
        every("1d", datetime(1992, 1, 1)),
        every("1w", datetime(2000, 1, 1)),
        every("4h", datetime(1990, 4, 1)),
        every("1m", datetime(1990, 1, 2)),
    ],
    ids=["hours", "minutes", "weekdays", "days", "weeks", "four hours", "under a week"],
)
def test_a_regular_schedule_is_projected_exactly(tmp_path, times):
    panel = prepared(random_bars(times), tmp_path)
    np.testing.assert_array_equal(*projected_and_real(panel, panel.rows("all")))


@pytest.mark.parametrize(
    ("step", "end"), [("1mo", datetime(2040, 1, 1)), ("10s", datetime(1990, 1, 2))]
)
def test_steps_that_fit_no_slot_are_projected_closely(tmp_path, step, end):
    panel = prepared(random_bars(every(step, end)), tmp_path, horizon=24)
    waves = [index for index, name in enumerate(panel.known_names) if name.endswith(("sin", "cos"))]
    projected, real = projected_and_real(panel, panel.rows("test"))
    np.testing.assert_allclose(projected[..., waves], real[..., waves], atol=0.08)
    assert not np.allclose(projected[:, 0, waves], projected[:, -1, waves])


def test_known_inputs_do_not_announce_a_halt(tmp_path):
    bars = random_bars(hours(200))
    halted = bars.filter(~pl.col("time").is_between(datetime(2021, 7, 7, 12), datetime(2021, 7, 9)))
    panels = [
        prepared(frame, tmp_path, split=["2021-05-03", "2021-06-01"]) for frame in (bars, halted)
    ]
    last = np.array([bars["time"].search_sorted(datetime(2021, 7, 7, 11))])
    np.testing.assert_array_equal(*(panel.windows(last).known for panel in panels))
    assert not np.array_equal(*projected_and_real(panels[1], last))


def test_a_thin_market_keeps_its_quiet_minutes_open(tmp_path):
    times = hours(60, every="1m")
    traded = np.random.default_rng(0).random(len(times)) < 0.6
    panel = prepared(random_bars(times.filter(traded)), tmp_path)
    assert panel.preprocessing["learnt"]["schedules"][0]["open"].count("1") == 5 * 7 * 60


def test_sessions_follow_the_exchange_through_summer_time(tmp_path):
    local = hours(500).dt.replace_time_zone("America/New_York")
    panel = prepared(random_bars(local.dt.convert_time_zone("UTC")), tmp_path)
    assert panel.preprocessing["learnt"]["schedules"][0]["clock"] == "America/New_York"
    np.testing.assert_array_equal(*projected_and_real(panel, panel.rows("all")))
    assert panel.stamps(panel.rows("test")).dtype.time_zone == "UTC"


def test_symbols_keep_their_own_sessions(tmp_path):
    bars = pl.concat([random_bars(hours(100)), random_bars(hours(100, 2, 22), "BBB")])
    panel = prepared(bars, tmp_path)
    np.testing.assert_array_equal(*projected_and_real(panel, panel.rows("all")))


def test_the_scale_knows_the_busy_hour(tmp_path):
    times = hours(500)
    busy = (times.dt.hour() == 14).to_numpy()
    panel = prepared(
        random_bars(times, volatility=np.where(busy, 0.012, 0.003)), tmp_path, horizon=1
    )
    rows = panel.rows("test")
    scale, next_is_busy = panel.unscale(rows, np.ones((len(rows), 1, 1))).ravel(), busy[rows + 1]
    assert scale[next_is_busy].mean() == pytest.approx(0.012, rel=0.15)
    assert scale[~next_is_busy].mean() == pytest.approx(0.003, rel=0.15)
