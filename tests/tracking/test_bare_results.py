"""Results without a fit, without baselines, and without an objective."""

import optuna
import pytest

from tests.runs.untrained import RANKED, UNRANKED
from tests.support.mlflow import history, run_of
from tests.support.training import HERE, TOY, result, status, toy
from tests.sweeps.reading import family, record, states
from trainshed.cli.main import run
from trainshed.runs.metrics import append_row

pytestmark = pytest.mark.usefixtures("quick_sweeps")
both = pytest.mark.parametrize("model", [RANKED, UNRANKED], ids=["ranked", "unranked"])


@both
def test_a_run_is_summed_up_listed_rebuilt_and_mirrored(folder, capsys, model):
    assert toy(folder, model) == 0
    assert "Finished: " in capsys.readouterr().out
    assert (result(folder)["training"], result(folder)["baselines"]) == (None, {})

    before = status(folder)
    (folder / "status.json").unlink()
    assert run(["runs"]) == 0
    cells = capsys.readouterr().out.splitlines()[-1].split()[1:-3]
    assert cells == ["toy", "finished", *(["0.125"] if model == RANKED else [])]
    kept = ("id", "state", "step", "total_steps", "checkpoint_step", "exit_code")
    assert {key: status(folder)[key] for key in kept} == {key: before[key] for key in kept}

    assert run(["resume", str(folder)]) == 0
    assert "nothing to do" in capsys.readouterr().out

    assert run(["sync", str(folder)]) == 0
    found = run_of(folder)
    assert (found.info.status, history(found, "test/width")) == ("FINISHED", [(0, 8)])
    assert found.data.metrics.get("objective") == result(folder)["objective"]


def test_a_second_result_replaces_the_first_without_an_objective_to_know_it_by(folder):
    toy(folder, UNRANKED)
    assert run(["sync", str(folder)]) == 0
    append_row(folder / "metrics.jsonl", 2, 0, {"objective": None, "test/width": 9})
    assert run(["sync", str(folder)]) == 0
    assert history(run_of(folder), "test/width") == [(0, 9)]


@both
@pytest.mark.parametrize("kind", [[], ["search=optuna", "search.trials=2"]], ids=["grid", "search"])
def test_a_sweep_finishes_and_has_a_winner_only_if_it_is_ranked(folder, model, kind):
    words = ["train", "-m", *TOY, *HERE, model, *kind, "model.width=4,8", f"run_dir={folder}"]
    assert run(words) == 0
    assert run(["resume", str(folder)]) == 0
    assert states(folder) == ["finished"] * 2
    assert run(["sync", str(folder)]) == 0
    parent, children = family()
    assert {each.info.status for each in (parent, *children)} == {"FINISHED"}
    winner = (parent.data.tags.get("winner"), parent.data.metrics.get("winner/objective"))
    assert winner == (("model.width=8", 0.125) if model == RANKED else (None, None))
    assert bool(record(folder)["winner"]) == (model == RANKED)
    if kind:
        study = optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db")
        assert {each.value for each in study.trials} == (
            {0.25, 0.125} if model == RANKED else {None}
        )
