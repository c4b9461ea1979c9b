import pytest

from tests.support.training import HERE, TINY, checkpoint, result, status
from trainshed.cli.main import run
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.task import ForecastTask

pytestmark = pytest.mark.usefixtures("undrawn")

CFC = [
    "train",
    "model=cfc",
    *TINY,
    *HERE,
    "batch_size=1024",
    "epochs=1",
    "checkpoint.every_steps=3",
]


def model(folder):
    return {file.name: file.read_bytes() for file in (folder / "model").iterdir()}


def test_refit_learns_from_all_the_data_and_leaves_the_scores_alone(tmp_path, monkeypatch):
    folder, reference, seen = tmp_path / "run", tmp_path / "reference", set()
    assert run([*CFC, f"run_dir={folder}"]) == 0
    scores, scored_model = result(folder), model(folder)
    learn = ForecastTask.learn

    def spy(task, indices):
        seen.update(set(task.rows["train"][indices.numpy()]) & set(task.panel.rows("test")))
        return learn(task, indices)

    monkeypatch.setattr(ForecastTask, "learn", spy)
    assert run([*CFC, "refit=true", f"run_dir={reference}"]) == 0
    assert len(seen) == RunDir(reference).provenance().data.summary["test_windows"]
    assert result(reference)["metrics"] == scores["metrics"]
    assert model(reference) != scored_model

    # Asked of a finished run, and interrupted on the way, it ends in the same model.
    monkeypatch.setattr(
        ForecastTask, "learn", lambda t, i: learn(t, i) if t.state.step < 5 else 1 / 0
    )
    assert run(["resume", str(folder), "refit=true"]) == 1
    monkeypatch.setattr(ForecastTask, "learn", learn)
    assert run(["resume", str(folder)]) == 0
    assert model(folder) == model(reference)
    assert status(folder)["step"] > checkpoint(folder)["global_step"] == scores["training"]["steps"]
