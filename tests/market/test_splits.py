from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from tests.support.panels import hours, prepared, random_bars, two_symbols
from trainshed.errors import UserError
from trainshed.market.assembly import rows_needed
from trainshed.market.source import BarsSource
from trainshed.tables.splits import SPLITS


def label_times(panel, split):
    return panel.time[panel.rows(split)[:, None] + np.arange(1, panel.horizon + 1)]


def test_splits_share_their_dates_and_no_label_crosses_one(tmp_path):
    panel = prepared(two_symbols(), tmp_path)
    times = np.unique(panel.time)
    val, test, end = panel.boundaries
    assert [(times < mark).mean() for mark in (val, test, end)] == pytest.approx(
        [0.7, 0.85, 1], abs=1e-3
    )
    for split, (start, stop) in zip(SPLITS, pairwise([0, val, test, end]), strict=True):
        rows, labels = panel.rows(split), label_times(panel, split)
        assert start <= labels.min() and labels.max() == times[times < stop][-1]
        assert set(panel.symbol[rows]) == {0, 1}
        np.testing.assert_array_equal(panel.symbol[rows - 31], panel.symbol[rows + 5])
    assert label_times(panel, "test").min() == test
    assert len(panel.rows("all")) == len(panel.time) - 2 * (31 + 5)


def test_dates_are_read_on_the_clock_of_the_data(tmp_path):
    bars = random_bars(hours(200).dt.replace_time_zone("Asia/Tokyo"))
    dates = ["2021-05-03 12:00", "2021-06-01T00:00+00:00", "2021-07-01"]
    panel = prepared(bars, tmp_path, split=dates, timezone="Asia/Tokyo")
    assert panel.boundaries.val == datetime(2021, 5, 3, 3, tzinfo=UTC).timestamp() * 10**9
    assert panel.summary["test_start"] == "2021-06-01T09:00:00+09:00"
    assert str(panel.stamps(panel.rows("test") + 5).max()) == "2021-06-30 15:00:00+09:00"


@pytest.mark.parametrize(
    "split",
    [
        [0.8, 0.2],
        [0.7, 0.2, 0.2],
        [1, 0, 0],
        0.7,
        ["soon", "later"],
        [0.7, "2021-01-01"],
        [2020, 2021],
    ],
)
def test_a_split_of_the_wrong_form_is_refused(split):
    with pytest.raises(ValidationError, match="three fractions"):
        BarsSource.Config(split=split)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (["2021-06-01", "2021-05-01"], "must increase"),
        (["2021-05-01", "2031-01-01"], "the data runs from 2021-01-04"),
        (["2021-05-01", "2021-05-02"], "validation split has no window.*needs 5 rows"),
        (["2021-05-01T00:00Z", "2021-06-01"], "no zone"),
    ],
)
def test_dates_that_do_not_fit_the_data_are_refused(tmp_path, split, message):
    with pytest.raises(UserError, match=message):
        prepared(two_symbols(), tmp_path, split=split)


@pytest.mark.parametrize(("context", "horizon"), [(32, 5), (4, 20), (1, 1), (50, 1)])
def test_too_few_rows_are_refused_with_a_number_that_is_enough(tmp_path, context, horizon):
    bars, needed = random_bars(hours(100)), rows_needed((0.7, 0.15, 0.15), context, horizon)
    for rows in (1, 2, needed // 2):
        with pytest.raises(UserError, match=f"about {needed} rows in all"):
            prepared(bars.head(rows), tmp_path, context=context, horizon=horizon)
    for rows in range(needed, needed + 8):
        panel = prepared(bars.head(rows), tmp_path, context=context, horizon=horizon)
        assert all(len(panel.rows(split)) for split in SPLITS)


def test_a_symbol_that_starts_after_training_is_reported(tmp_path):
    times = hours(200)
    panel = prepared(pl.concat([random_bars(times), random_bars(times[-100:], "NEW")]), tmp_path)
    assert any("No training window for NEW" in warning for warning in panel.warnings)


def test_folds_walk_forward_through_the_test_split(tmp_path):
    bars = two_symbols()
    whole = prepared(bars, tmp_path, folds=3)
    folds = [prepared(bars, tmp_path, folds=3, fold=index) for index in range(3)]
    tested = np.concatenate([fold.rows("test") for fold in folds])
    np.testing.assert_array_equal(np.sort(tested), whole.rows("test"))
    np.testing.assert_array_equal(folds[0].rows("train"), whole.rows("train"))
    for fold in folds:
        train, val, test = (label_times(fold, split) for split in SPLITS)
        assert train.max() < val.min() and val.max() < test.min()
        assert len(val) == len(whole.rows("val"))
    for early, late in pairwise(folds):
        assert set(early.rows("train")) < set(late.rows("train"))
        assert (
            early.preprocessing["learnt"]["scaler/range"]
            != late.preprocessing["learnt"]["scaler/range"]
        )


def test_impossible_folds_are_refused(tmp_path):
    with pytest.raises(ValidationError, match="below folds"):
        BarsSource.Config(folds=2, fold=2)
    with pytest.raises(UserError, match="fewer folds"):
        prepared(two_symbols(), tmp_path, folds=1000)
