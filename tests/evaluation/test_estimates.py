import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.api import OLS

from trainshed.evaluation.estimates import Estimate, long_run_variance, mean_of, paired_bootstrap


def overlapping(seed, count, overlap):
    noise = np.random.default_rng(seed).normal(size=count + overlap - 1)
    return np.convolve(noise, np.ones(overlap), "valid")


def newey_west_error(series, lags):
    options = {"maxlags": lags, "use_correction": False}
    return OLS(series, np.ones(len(series))).fit(cov_type="HAC", cov_kwds=options).bse[0]


@pytest.mark.parametrize("bandwidth", [1, 2, 17])
def test_the_variance_is_that_of_statsmodels(bandwidth):
    series = overlapping(0, 200, 5) + 3
    ours = math.sqrt(long_run_variance(series, bandwidth) / 200)
    assert ours == pytest.approx(newey_west_error(series, bandwidth - 1))


def test_the_p_value_and_the_interval_carry_both_small_sample_corrections():
    series = overlapping(1, 100, 5) + 1
    error = newey_west_error(series, 14) / math.sqrt((100 + 1 - 10 + 20 / 100) / 100)
    student = stats.t(10, series.mean(), error)
    estimate = mean_of(series, overlap=5)
    assert estimate.p_value == pytest.approx(2 * student.cdf(0))
    assert (estimate.low, estimate.high) == pytest.approx(student.interval(0.95))


def test_overlap_does_not_fool_it_as_it_does_a_t_test():
    cases = [overlapping(seed, 300, 20) for seed in range(1000)]
    assert np.mean([mean_of(each, 20).p_value < 0.05 for each in cases]) < 0.08
    assert np.mean(stats.ttest_1samp(cases, 0, axis=1).pvalue < 0.05) > 0.5


@pytest.mark.parametrize(("count", "overlap"), [(1, 1), (29, 1), (199, 20)])
def test_a_short_series_gets_no_p_value(count, overlap):
    estimate = mean_of(overlapping(0, count, overlap) + 100, overlap)
    assert math.isnan(estimate.p_value)
    assert not estimate.is_positive


def test_equal_losses_are_no_evidence():
    assert mean_of(np.zeros(100)) == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("estimate", "outcome"),
    [
        (Estimate(5.0), "too_short"),
        (Estimate.from_error(5.0, 1.0, 20), "better"),
        (Estimate.from_error(-5.0, 1.0, 20), "worse"),
        (Estimate.from_error(2.0, 1.0, 20), "no_evidence"),
        (Estimate.from_error(0.0, 0.0, 20), "no_evidence"),
    ],
)
def test_an_outcome_takes_the_whole_interval(estimate, outcome):
    assert estimate.outcome == outcome


def test_the_paired_bootstrap_cancels_what_both_share():
    random = np.random.default_rng(0)
    shared, lead = random.normal(0, 100, 400), random.normal(1, 1, 400)
    gains = paired_bootstrap(
        lambda drawn: (shared + lead) @ drawn / 400, lambda drawn: shared @ drawn / 400, 400, 1000
    )
    assert len(gains) == 1000
    assert gains.std() == pytest.approx(stats.sem(lead), rel=0.1)
    assert Estimate.from_resamples(lead.mean(), gains).outcome == "better"
