"""The logger group."""

import csv
import struct

import pytest
import pytorch_lightning
import yaml
from tensorboardX.proto.event_pb2 import Event

from tests.support.training import callback, toy
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.engine import loggers
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir

SECRET = "hunter2-f00dfeed-1234"


def table(folder):
    with (folder / "logs/csv/metrics.csv").open() as file:
        return list(csv.DictReader(file))


def events(folder):
    """A file is records of a length, its checksum, an event and its checksum."""
    for file in (folder / "logs/tensorboard").glob("events.*"):
        rest = file.read_bytes()
        while rest:
            end = 12 + struct.unpack("<Q", rest[:8])[0]
            yield Event.FromString(rest[12:end])
            rest = rest[end + 4 :]


def stored(folder, *words):
    RunDir(folder).write_config(config := Composer().config(words))
    return config, RunDir(folder)


def test_loggers_get_every_row_and_go_on_after_a_resume(tmp_path):
    words = ["logger=[csv,tensorboard]", "trainer.log_every_n_steps=5"]
    assert toy(tmp_path, *words, *callback("SignalSelf", step=13)) == 143
    assert run(["resume", str(tmp_path)]) == 0
    rows, points = table(tmp_path), [(e.step, v) for e in events(tmp_path) for v in e.summary.value]
    for name in ("val/loss", "train/epoch_loss", "epoch"):
        assert [int(row["step"]) for row in rows if row[name]] == [10, 20, 30]
        assert sorted(step for step, value in points if value.tag == name) == [10, 20, 30]
    assert [row["epoch"] for row in rows if row["epoch"]] == ["1", "2", "3"]
    for name in ("train/loss", "toy/spread"):
        assert {5, 30} <= {int(row["step"]) for row in rows if row[name]}

    assert run(["resume", str(tmp_path), "logger=csv", "epochs=4"]) == 0
    assert table(tmp_path)[: len(rows)] == rows != table(tmp_path)
    assert max(event.step for event in events(tmp_path)) == 30


def test_a_modules_own_hyperparameters_are_replaced_by_the_stored_config(tmp_path):
    words = ["logger=[csv,tensorboard]", "logger.tensorboard.default_hp_metric=true"]
    config, folder = stored(tmp_path, *words, *callback("Diary", token=SECRET))
    built = loggers.build_loggers(config, folder, "pytorch_lightning")
    assert isinstance(built[0], pytorch_lightning.loggers.CSVLogger)
    assert not folder.logs.exists()
    for each in built:
        each.log_hyperparams({"token": SECRET})
        each.finalize("success")
    for name in ("csv", "tensorboard"):
        assert yaml.safe_load((folder.logs / name / "hparams.yaml").read_text())["seed"] == 0
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


def test_a_loggers_own_secret_is_not_stored(tmp_path):
    words = ["logger._target_=my.Logger", f"logger.api_key={SECRET}"]
    config, _ = stored(
        tmp_path, *words, f"logger.url='https://example.com/hook/9{SECRET[8:]}aB3xQ7zK'"
    )
    assert "f00dfeed" not in str(config.dump())


def test_rows_survive_a_kill_within_a_row_or_while_they_are_set_aside(tmp_path):
    config, folder = stored(tmp_path, "logger=csv")
    (folder.logs / "csv").mkdir(parents=True)
    (folder.logs / ".csv.csv").write_text("a,step\n1,1\n2,2\n3")
    (folder.logs / "csv/metrics.csv").write_text("a,step\n1,1\n")
    (built,) = loggers.build_loggers(config, folder)
    built.log_metrics({"b": 4}, 3)
    built.save()
    assert [[*row.values()] for row in table(tmp_path)] == [
        ["1", "", "1"],
        ["2", "", "2"],
        ["", "4", "3"],
    ]


def test_a_missing_tensorboard_gets_an_install_hint(monkeypatch):
    for module in ("trainshed.engine.loggers", "trainshed.errors"):
        monkeypatch.setattr(f"{module}.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install '.*\[tensorboard\]'"):
        loggers.check_loggers(Composer().config(["logger=tensorboard"]))
