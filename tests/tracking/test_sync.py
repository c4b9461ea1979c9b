import json
import shutil

from tests.support.mlflow import artifacts, mirrored, steps
from tests.support.training import callback, command, result, status, toy
from trainshed.cli.main import run
from trainshed.tracking.client import connect

EVERY_STEP = ["trainer.log_every_n_steps=1", "checkpoint.every_steps=4"]


def sync(folder):
    assert run(["sync", str(folder)]) == 0
    [only] = mirrored()
    return only


def test_a_run_arrives_whole(folder):
    toy(folder, "hardware=l4", 'run_name="it\'s *mine*"', *callback("Diary"))
    found = sync(folder)
    assert (found.info.status, found.info.run_name) == ("FINISHED", "it's *mine*")
    assert status(folder)["mlflow_run_id"] == found.info.run_id
    params = {"model": "toy", "lr": "0.01", "batch_size": "32", "model.width": "8", "epochs": "3"}
    assert params.items() <= found.data.params.items()
    assert {"hardware.requested": "l4", "hardware.actual": "cpu"}.items() <= found.data.tags.items()
    assert found.data.metrics["test/mse"] == result(folder)["metrics"]["test/mse"]
    assert {"throughput/samples_per_second", "diary/length_ in entries_"} < {*found.data.metrics}
    assert steps(found, "val/loss") == [7, 14, 21]
    assert found.inputs.dataset_inputs[0].dataset.digest == "0" * 32
    assert {"config.yaml", "report.html", "train.log", "provenance.json"} < artifacts(found)


def test_replayed_steps_and_repeated_syncs_add_no_duplicate(folder):
    toy(folder, *EVERY_STEP, *callback("Crash", step=7))
    assert sync(folder).info.status == "FAILED"
    toy(folder, *EVERY_STEP, *callback("SignalSelf", step=15))
    found = sync(folder)
    assert found.info.status == "KILLED"
    assert "report.html" in artifacts(found)
    toy(folder, *EVERY_STEP)
    sync(folder)
    shutil.rmtree(folder / ".mlflow")  # as if each sync had been killed before it took note
    found = sync(folder)
    assert found.info.status == "FINISHED"
    assert steps(found, "train/loss") == list(range(1, 31))


def test_an_extended_run_keeps_its_params_and_updates_its_tags(folder):
    toy(folder, "epochs=1")
    sync(folder)
    toy(folder, "epochs=2", "hardware=low")
    found = sync(folder)
    assert (found.data.params["epochs"], found.data.tags["budget"]) == ("1", "2 epochs")
    assert steps(found, "test/mse") == [10, 20]


def test_a_store_that_was_replaced_is_filled_again(folder, outputs, monkeypatch):
    toy(folder)
    first = sync(folder)
    (outputs / "mlflow.db").unlink()
    assert command("sync", folder)[0] == 0  # this process has the old file open
    new = shutil.copy(outputs / "mlflow.db", outputs / "new.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{new}")
    [second] = mirrored()
    assert second.info.run_id != first.info.run_id
    assert steps(second, "val/loss") == [10, 20, 30]


def test_a_run_deleted_in_mlflow_stays_deleted(folder):
    toy(folder, "epochs=1")
    connect().delete_run(sync(folder).info.run_id)
    toy(folder, "epochs=2")
    assert run(["sync", str(folder)]) == 0
    assert mirrored() == []


def test_runs_corrects_mlflow_when_a_run_is_lost(folder, capsys):
    toy(folder, *callback("SignalSelf", step=5))
    connect().update_run(sync(folder).info.run_id, "RUNNING")
    (folder / "status.json").write_text(json.dumps(status(folder) | {"state": "running"}))
    assert run(["runs"]) == 0
    assert " lost " in capsys.readouterr().out
    assert [(r.info.status, r.data.tags["state"]) for r in mirrored()] == [("KILLED", "lost")]


def test_a_spoilt_store_costs_the_run_nothing_and_the_next_run_catches_up(
    folder, outputs, empty_store, capsys
):
    (outputs / "mlflow.db").write_text("not a database, " * 99)
    assert toy(folder, "mlflow.enabled=true") == 0
    assert "`trainshed sync` or the next run sends the rest" in capsys.readouterr().out
    shutil.copy(empty_store, outputs)
    assert toy(folder.with_name("next"), "mlflow.enabled=true") == 0
    assert [r.info.status for r in mirrored()] == ["FINISHED"] * 2


def test_a_store_in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    outputs = tmp_path / "my runs? 100% #1"
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(outputs))
    toy(outputs / "runs" / "run", "epochs=1")
    assert "config.yaml" in artifacts(sync(outputs / "runs" / "run"))
    assert list(tmp_path.iterdir()) == [outputs]
