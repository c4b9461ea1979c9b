import json
from datetime import timedelta

import pytest

from tests.support.sweep_runs import swept, unfinished, written
from trainshed.runs.directory import RunDir
from trainshed.runs.status import now
from trainshed.supervisor.record import update_status


@pytest.fixture(autouse=True)
def four(outputs):
    old = written(outputs / "runs/Old", objective=0.3, lr=1e-2)
    update_status(RunDir(old), created=now() - timedelta(days=9))
    written(outputs / "sweeps/grid/a", "model=cfc", objective=0.1, lr=1e-4)
    written(outputs / "sweeps/grid/b", objective=0.2, lr=1e-3, seed=7, tags=["x", "y"])
    swept(outputs / "sweeps/grid")
    unfinished(outputs / "runs/broken", "failed", "no data")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "Old a b broken"),
        ("-n 2", "b broken"),
        ("-r -n 1", "broken"),
        ("grid", "a b"),
        ("--state failed --state lost", "broken"),
        ("--model cfc", "a"),
        ("--tag x --tag y", "b"),
        ("--tag x --tag z", ""),
        ("--name OLD", "Old"),
        ("--since 2d", "a b broken"),
        ("--since 2999-01-01", ""),
        ("--sort objective", "a b Old broken"),
        ("--sort val/loss --reverse", "Old b a broken"),
        ("--sort lr -n 1", "a"),
        ("--where lr=0.001", "b"),
        ("--where lr<5e-3 --where seed!=7", "a"),
        ("--where name=b*", "b broken"),
        ("--where refit=false --where objective>=0.2", "Old b"),
    ],
)
def test_filters_and_orders(say, words, expected):
    listed = json.loads(say("runs", "--json", *words.split()))
    assert [each["name"] for each in listed] == expected.split()


def test_json_has_the_figures_and_the_table_shows_what_was_asked_about(say, outputs):
    (found,) = json.loads(say("runs", "b", "--json"))
    assert (found["path"], found["state"]) == (str(outputs / "sweeps/grid/b"), "finished")
    assert (found["objective"], found["metrics"]["test/score"]) == (0.2, 0.5)
    assert found["config"]["lr"] == 1e-3
    header, first, *_ = say("runs", "--sort", "lr").splitlines()
    assert (header.split()[-1], first.split()[-1]) == ("lr", "0.0001")
    assert say("runs", "--model", "ppo") == "No run matches, out of 4 runs.\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--sort objectve", "Did you mean objective?"),
        ("--where sed!=1", "Did you mean seed?"),
        ("--where lr", "KEY=VALUE"),
        ("--where lr<low", "needs a number"),
        ("--since lately", "such as 30m"),
        ("--state done", "'finished'"),
    ],
)
def test_a_bad_question_is_refused(say, words, advice):
    assert advice in say("runs", *words.split(), code=2)
