"""Today's code opens, predicts from and resumes the runs and sweeps that each release stored.

A failure means that users would lose something by upgrading. Mend the code, not the case.
"""

import json
import shutil

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import trainshed
from tests.releases.cases import RELEASES
from tests.support.mlflow import steps
from tests.support.training import checkpoint, result, status, weights, without_charts
from trainshed.cli.main import run
from trainshed.tracking.client import connect

pytestmark = pytest.mark.release


def each(kind):
    cases = [
        pytest.param(commit, name, case, id=f"{commit}-{name}")
        for commit, release in RELEASES.items()
        for name, case in getattr(release, kind).items()
    ]
    return pytest.mark.parametrize(("commit", "name", "case"), cases)


def last_fit(folder):
    return max(folder.glob("folds/*"), default=folder)


def assert_predicts_as_released(project, name, predicted):
    released = pl.read_parquet(project / "predicted" / f"{name}.parquet")
    assert len(released) > 100
    assert_frame_equal(predicted.select(released.columns), released, rel_tol=1e-4, abs_tol=1e-6)


def test_every_run_is_listed_with_its_state(project, commit, monkeypatch, capsys):
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(project / "untouched"))
    capsys.readouterr()
    assert run(["runs"]) == 0
    listed, warnings = capsys.readouterr()
    rows = {line.split()[0]: line.split() for line in listed.splitlines()}
    for name in RELEASES[commit].runs:
        assert "finished" in rows[f"untouched/runs/{name}"]
        assert "stopped" in rows[f"untouched/runs/{name}-stopped"]
    assert warnings == ""


@pytest.mark.parametrize("name", ["bars", "folds"])
def test_a_forecaster_is_traded_again_as_far_as_its_files_allow(project, name, tmp_path, capsys):
    folder = shutil.copytree(project / "untouched" / "runs" / name, tmp_path / name)

    def backtest(*words):
        return run(["backtest", str(folder), "mlflow.enabled=false", *words])

    with without_charts():
        assert backtest(f"run_dir={tmp_path}/same") == 0
        assert backtest(f"run_dir={tmp_path}/other", "strategy=long_short", "data.costs=1") == 0
    forecast = pl.read_parquet(folder / "predictions.parquet")  # the release was flat elsewhere
    ours, theirs = (
        pl.read_parquet(each / "backtest.parquet")
        .join(forecast, ["symbol", "time"], "semi", maintain_order="left")
        .select("position", "gross")
        for each in (tmp_path / "same", folder)
    )
    assert_frame_equal(ours, theirs)
    assert result(tmp_path / "other")["metrics"]["test/turnover"] > 0
    for words in (["strategy=vol_target"], ["data.costs=ES"], ["-m", "data.costs=1,2"]):
        assert backtest(*words) == 2
        assert "Train it again" in capsys.readouterr().err


@each("runs")
def test_a_finished_run_predicts_as_it_did(project, name, case, tmp_path):
    folder = project / "untouched" / "runs" / name
    assert run(["predict", str(folder), case.data, "--out", str(tmp_path / "now.parquet")]) == 0
    assert_predicts_as_released(project, name, pl.read_parquet(tmp_path / "now.parquet"))
    alone = trainshed.load(shutil.copytree(folder / "model", tmp_path / "m"), python_path=[project])
    assert_predicts_as_released(project, name, alone.predict(case.data))


@each("runs")
def test_a_finished_run_is_the_same_run_and_can_be_extended(project, name, case, capsys):
    folder = project / "outputs" / "runs" / name
    before, step = status(folder), checkpoint(last_fit(folder))["trainshed"]["step"]
    for words in (["resume", name], ["train", *case.words, f"run_dir={folder}"]):
        assert run(words) == 0
        assert "nothing to do" in capsys.readouterr().out
    assert run(["resume", name, "epochs=3"]) == 0
    assert f"Continuing from step {step}," in capsys.readouterr().out
    assert result(last_fit(folder))["training"]["epochs"] == 3
    assert status(folder)["mlflow_run_id"] == before["mlflow_run_id"]


@each("runs")
def test_a_stopped_run_ends_where_the_release_would_have(project, name, case, capsys):
    folder, whole = project / "outputs/runs" / f"{name}-stopped", project / "untouched/runs" / name
    before, step = status(folder), checkpoint(last_fit(folder))["trainshed"]["step"]
    assert run(["resume", folder.name]) == 0
    assert f"Continuing from step {step}," in capsys.readouterr().out
    torch.testing.assert_close(
        weights(last_fit(folder)), weights(last_fit(whole)), rtol=1e-3, atol=1e-4
    )
    assert len(trainshed.load(folder).predict(case.data)) > 100
    assert connect().get_run(before["mlflow_run_id"]).info.status == "FINISHED"
    mirrored = connect().get_run(status(last_fit(folder))["mlflow_run_id"])
    last = checkpoint(last_fit(whole))["trainshed"]["step"]
    assert steps(mirrored, "train/loss") == list(range(1, last + 1))


@each("runs")
def test_a_runs_config_repeats_it(project, name, case):
    folder = project / "untouched" / "runs" / name
    assert run(["train", "--config-path", str(folder), "dry_run=true"]) == 0


def trials(folder):
    return json.loads((folder / "sweep.json").read_text())["trials"]


@each("sweeps")
def test_a_finished_sweep_is_ranked_and_trains_nothing_again(project, name, case, capsys):
    folder = project / "outputs" / "sweeps" / name
    before = json.loads((folder / "sweep.json").read_text())
    assert run(["compare", str(folder)]) == 0
    for words in (["resume", str(folder)], ["train", "-m", *case.words, f"run_dir={folder}"]):
        assert run(words) == 0
    after = json.loads((folder / "sweep.json").read_text())
    assert [after[key] for key in ("id", "winner")] == [before[key] for key in ("id", "winner")]
    attempts = [status(folder / trial["folder"])["attempt"] for trial in trials(folder)]
    assert attempts == [1] * len(before["trials"])


@each("sweeps")
def test_a_stopped_sweep_continues_under_its_parent_in_mlflow(project, name, case):
    folder = project / "outputs" / "sweeps" / f"{name}-stopped"
    first = connect().get_run(status(folder / trials(folder)[0]["folder"])["mlflow_run_id"])
    parent = first.data.tags["mlflow.parentRunId"]
    assert run(["resume", str(folder)]) == 0
    ended = [status(folder / trial["folder"]) for trial in trials(folder)]
    assert len(ended) == len(trials(folder.with_name(name)))
    assert [each["attempt"] for each in ended[:2]] == [1, 2]
    children = connect().search_runs(
        [first.info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent}'"
    )
    assert {child.info.run_id: child.info.status for child in children} == {
        each["mlflow_run_id"]: "FINISHED" for each in ended
    }
    assert connect().get_run(parent).data.tags["state"] == "finished"
