import math

import numpy as np
import pytest

from tests.support.contests import persistent
from trainshed.evaluation.selection import confidence_set, superiority
from trainshed.evaluation.sharpe import deflate, deflated_sharpe, expected_best


def test_the_deflated_sharpe_ratio_is_that_of_the_papers_example():
    found = deflated_sharpe(2.5 / math.sqrt(250), 1250, 100, 0.5 / 250, skew=-3, kurtosis=10)
    assert found == pytest.approx(0.9004, abs=5e-5)


@pytest.mark.parametrize("tries", [1, 2, 30, 600])
def test_the_expected_best_is_that_of_a_simulation(tries):
    best = np.random.default_rng(0).normal(size=(4000, tries)).max(axis=1)
    assert expected_best(tries) == pytest.approx(best.mean(), abs=0.07)


def with_sharpe(values, annual):
    return (values - values.mean()) / values.std(ddof=1) + annual / math.sqrt(252)


def test_more_tries_crashes_and_echoes_each_deflate_further():
    rng = np.random.default_rng(1)
    plain = deflate(with_sharpe(noise := rng.normal(size=756), 2), 252, 30)
    assert plain.sharpe == pytest.approx(2)
    assert plain.luck == pytest.approx(2.07 / math.sqrt(3), rel=0.05)
    worse = [
        deflate(with_sharpe(noise, 2), 252, 300),
        deflate(with_sharpe(-np.exp(noise), 2), 252, 30),
        deflate(with_sharpe(persistent(rng, 756, 0.5), 2), 252, 30),
    ]
    assert all(each.probability < plain.probability - 0.02 for each in worse)


def test_staying_flat_is_no_edge():
    assert deflate(np.zeros(100), 252, 2).probability < 0.5


def test_a_lead_that_convinces_alone_does_not_among_many():
    noise = np.random.default_rng(2).normal(size=(400, 40))
    noise[:, 0] -= noise[:, 0].mean() + 2.4 / 20
    noise[:, 1:] -= noise[:, 1:].mean(axis=0)
    assert superiority(np.zeros(400), noise[:, :1], 1) < 0.05 < superiority(np.zeros(400), noise, 1)


def test_the_confidence_set_keeps_twins_and_equals_and_drops_the_poor():
    a, b, c = np.random.default_rng(3).normal(size=(3, 300))
    assert confidence_set(np.column_stack([a, c + 1, a, b]), 1) == [True, False, True, True]
    assert confidence_set(np.zeros((300, 2)), 1) == [True, True]
