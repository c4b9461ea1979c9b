"""The winner's verdict, on runs whose validation series are chosen."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

from tests.support.searches import of_strategies, shares
from tests.support.sweep_runs import agent, forecaster, swept, unfinished
from trainshed.evaluation.selection import Tries, best_of_many
from trainshed.sweeps.review.standings import review_of

DAYS = 756


def returns(seed, sharpe):
    noise = np.random.default_rng(seed).normal(size=DAYS)
    return 0.01 * ((noise - noise.mean()) / noise.std() + sharpe / math.sqrt(252))


def verdict(*places):
    return review_of(places).standings[0].verdict


def test_the_best_of_30_agents_on_a_random_walk_shows_no_edge(tmp_path, compare):
    """The winner looks good on validation, and a loser passes the test split by luck."""
    rng = np.random.default_rng(4)
    daily = rng.choice([-1, 1], (30, DAYS)) * rng.normal(0, 0.01, DAYS)
    for index, each in enumerate(daily[daily.sum(axis=1).argsort()]):
        outcome = "better" if index == 7 else "no_evidence"
        agent(tmp_path / f"sweep/{index}", each, lr=index + 1.0, outcome=outcome)
    said = compare(swept(tmp_path / "sweep"))
    assert "Winner: lr=30.0" in said
    assert "No evidence of an edge for the best of 30 trials" in said
    assert 0.2 < float(said.split("deflated Sharpe ratio is ")[1][:4]) < 0.9


def test_failed_trials_and_epochs_are_tries_too(tmp_path):
    for folder, epochs in (("few", 1), ("long", 50), ("failures", 1)):
        for index, sharpe in enumerate((1.6, 0)):
            daily, run = returns(index, sharpe), tmp_path / folder / str(index)
            agent(run, daily, lr=index + 1.0, epochs=epochs, outcome="better")
    for index in range(10):
        unfinished(tmp_path / f"failures/failed{index}", "failed", epoch=5)
    found = [verdict(swept(tmp_path / folder)) for folder in ("few", "long", "failures")]
    assert [each.outcome for each in found] == ["better", "unconfirmed", "unconfirmed"]
    assert "52 epochs in 12 trials" in found[2].notes[0]


def test_the_verdict_never_claims_more_than_the_winners_own():
    outcomes = ["better", "no_evidence", "worse", "too_short"]
    for seeds in itertools.product(outcomes, repeat=3):
        for passed in (True, False, None):
            outcome, sentence = best_of_many(seeds[1], list(seeds), passed, Tries(9, 9))
            earned = seeds[1] == "better" and seeds.count("better") > 1
            assert (outcome in ("better", "unconfirmed")) == earned
            assert (outcome == "better") == (earned and passed is not False)
            assert sentence.startswith("No evidence") != earned


def test_few_skill_free_sweeps_claim_an_edge_and_most_skilled_ones_do():
    """The quick form of scripts/bench/best_of_many.py."""
    luck, skill = shares(of_strategies, 60), shares(of_strategies, 30, skill=3.0)
    assert luck.uncorrected > 0.5 and luck.corrected <= 0.05 and luck.verdict == 0
    assert skill.verdict > 0.8


def losses(seed, mean):
    noise = np.random.default_rng(seed).normal(size=400)
    return mean + 0.2 * (noise - noise.mean())


@pytest.mark.parametrize(
    ("lead", "failures", "outcome", "words"),
    [
        (0.02, 0, "better", "2.0% below that of GARCH, which is beyond the luck of 3 trials"),
        (0.02, 90, "unconfirmed", "within the luck of 93 trials"),
        (-0.01, 0, "unconfirmed", "no setting beats GARCH"),
    ],
)
def test_forecasts_must_beat_the_baseline_beyond_luck(lead, failures, outcome, words, tmp_path):
    for index, mean in enumerate((1 - lead, 1.005 - lead, 2)):
        run = tmp_path / f"sweep/{index}"
        forecaster(run, losses(index, mean), np.ones(400), lr=index + 1.0, outcome="better")
    sweep = swept(tmp_path / "sweep", missing=map("failed{}".format, range(failures)))
    (found,) = review_of([sweep]).standings
    assert (found.verdict.outcome, found.tied) == (outcome, [True, True, False])
    assert words in found.verdict.notes[0]


def test_a_context_does_not_win_by_leaving_out_hard_rows(tmp_path, compare):
    hard = 5.0 * (np.arange(400) < 40)
    short = forecaster(tmp_path / "a", losses(0, 1) + hard, np.ones(400), "data.context=8")
    long = forecaster(tmp_path / "b", losses(0, 1.1), np.ones(400), "data.context=48", first=40)
    said = compare(long, short)
    assert "Winner: data.context=8" in said and "the rows that all have" in said


def test_a_short_validation_split_confirms_nothing(tmp_path):
    runs = [agent(tmp_path / f"{i}", returns(i, 9)[:20], seed=i, outcome="better") for i in (0, 1)]
    assert verdict(*runs).outcome == "unconfirmed"


def test_a_damaged_series_sets_only_its_own_run_aside(tmp_path, compare):
    runs = [forecaster(tmp_path / f"{i}", losses(i, 1), np.ones(400), lr=i / 9) for i in (1, 2)]
    (runs[0] / "validation/losses.parquet").write_bytes(b"PAR1")
    said = compare(*runs)
    assert "losses.parquet cannot be read" in said and f"Its run: {runs[1]}" in said


def test_comparing_loads_no_torch(tmp_path):
    runs = [forecaster(tmp_path / f"{i}", losses(i, 0.9), np.ones(400), lr=i / 9) for i in (1, 2)]
    script = (
        "import sys; from trainshed.cli.main import run\n"
        "assert run(sys.argv[1:]) == 0 and 'arch' in sys.modules and 'torch' not in sys.modules"
    )
    words = ["compare", *runs, "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", script, *words], check=True, capture_output=True)
