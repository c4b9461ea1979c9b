import polars as pl
import pytest

import trainshed
from tests.support.mlflow import mirrored
from tests.support.training import HERE, TINY, callback, result, status
from trainshed.cli.main import run

pytestmark = pytest.mark.usefixtures("undrawn")

CFC = ["train", "model=cfc", *TINY, *HERE, "max_steps=4", "trainer.limit_val_batches=2"]


def test_folds_walk_forward_survive_a_stop_and_pool(tmp_path, capsys):
    folder, plain = tmp_path / "run", tmp_path / "plain"
    words = [*CFC, "data.folds=2", f"run_dir={folder}"]
    assert run([*words, *callback("SignalSelf", step=2)]) == 143
    assert (status(folder)["state"], status(folder)["step"]) == ("stopped", 2)
    assert run([*words, "lr=0.5"]) == 2
    assert run(["resume", str(folder), "~callbacks.SignalSelf"]) == 0
    assert run([*CFC, f"run_dir={plain}"]) == 0

    def read(path):
        return pl.read_parquet(path / "predictions.parquet").sort("symbol", "time", "horizon")

    first, second, pooled = read(folder / "folds/0"), read(folder / "folds/1"), read(folder)
    assert first["time"].max() < second["time"].min()
    assert pooled.drop("^q.*$").equals(read(plain).drop("^q.*$"))
    losses = [result(folder / f"folds/{i}")["metrics"]["test/pinball"] for i in (0, 1)]
    mean = (losses[0] * len(first) + losses[1] * len(second)) / len(pooled)
    assert result(folder)["metrics"]["test/pinball"] == pytest.approx(mean)
    assert status(folder)["step"] == 8
    assert "Fold 1" in (folder / "train.log").read_text()
    for file in (folder / "folds/1/model").iterdir():
        assert (folder / "model" / file.name).read_bytes() == file.read_bytes()
    assert trainshed.load(folder)

    assert run(["sync", str(folder)]) == 0
    found = {each.info.run_name: each for each in mirrored()}
    parents = [found[f"run fold {i}"].data.tags["mlflow.parentRunId"] for i in (0, 1)]
    assert parents == [found["run"].info.run_id] * 2
    assert found["run"].data.metrics["test/pinball"] == pytest.approx(mean)


def test_folds_that_the_data_cannot_fill_are_refused(tmp_path):
    assert run([*CFC, "data.folds=5000", f"run_dir={tmp_path / 'run'}"]) == 2
    assert not (tmp_path / "run").exists()
