import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from trainshed.workloads.fraud import verdict
from trainshed.workloads.fraud.model import HISTORY, OURS, RAW
from trainshed.workloads.fraud.verdict import FraudComparison, ModelScores


def test_metrics_of_a_case_worked_by_hand():
    fraud = np.array([1, 0, 1, 0, 0, 1, 0], bool)
    ranked, days = np.array([0.9, 0.8, 0.7, 0.1, 0.3, 0.2, 0.05]), np.array([0, 0, 0, 0, 1, 1, 2])
    assert verdict.best_threshold(fraud, ranked) == 0.2
    assert verdict.Confusion.of(fraud, ranked >= 0.75) == (1, 2, 1, 3)
    assert verdict.metrics(fraud, ranked, days, k=2, threshold=0.75) == pytest.approx(
        {
            "test/pr_auc": (1 + 2 / 3 + 3 / 5) / 3,
            "test/roc_auc": 9 / 12,
            "test/precision_at_k": (1 / 2 + 1 / 2 + 0) / 3,
            "test/precision": 1 / 2,
            "test/recall": 1 / 3,
            "test/f1": 2 / 5,
        }
    )


def test_a_resample_scores_as_its_repeated_rows_would():
    random = np.random.default_rng(0)
    fraud, group = random.random(400) < 0.1, random.integers(20, size=400)
    tied, times = (random.normal(size=400) + fraud).round(1), random.poisson(1, (20, 5))
    plain = [average_precision_score(fraud.repeat(t), tied.repeat(t)) for t in times[group].T]
    assert verdict.GroupedRanking(fraud, tied, group).pr_auc(times.astype(float)) == pytest.approx(
        plain
    )


def contest(seed, edge=0.0, run=15, frauds=180):
    """Frauds come in runs at one merchant, and each model is lucky or unlucky with a whole run."""
    random = np.random.default_rng(seed)
    merchant = np.arange(900) // run
    fraud = np.arange(900) < frauds

    def entry(skill):
        luck = random.normal(size=900)[merchant] + 0.2 * random.normal(size=900)
        return ModelScores(skill * fraud + luck, 0.0, 0.0)

    nodes = np.stack([random.integers(300, size=900), merchant], axis=1)
    entries = {OURS: entry(1.5 + edge), HISTORY: entry(1.5), RAW: entry(0)}
    return FraudComparison(fraud, random.integers(10, size=900), nodes, 10, entries)


def test_luck_with_whole_merchants_is_not_called_an_edge(monkeypatch):
    monkeypatch.setattr(verdict, "RESAMPLES", 100)
    contests = [contest(seed) for seed in range(60)]
    assert sum(each.outcome != "no_evidence" for each in contests) <= 6
    by_day = [each.leads["day"] for each in contests]  # the control, which ignores the runs
    assert sum(lead.is_positive or lead.is_negative for lead in by_day) > 20


@pytest.mark.parametrize(
    ("settings", "outcome", "words"),
    [
        ({"edge": 2, "run": 1}, "better", "The graph helped"),
        ({"edge": -1.5, "run": 1}, "worse", "The graph did harm"),
        ({"edge": 2, "frauds": 29}, "too_short", "has 29 in 900 transactions"),
        ({"edge": 2, "frauds": 0}, "too_short", "has 0 in 900 transactions"),
        ({"edge": 2, "run": 180}, "too_short", "share one merchant"),
    ],
)
def test_verdicts(settings, outcome, words):
    judged = contest(0, **settings)
    assert judged.outcome == outcome and words in judged.sentence()
