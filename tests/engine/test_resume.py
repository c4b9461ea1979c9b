"""Resume is proved by continuing: the end must equal that of a run that was never interrupted."""

import shutil

import pytest
import torch

from tests.support.training import (
    assert_same_run,
    callback,
    checkpoint,
    result,
    status,
    toy,
    weights,
)
from trainshed.cli.main import run

# So high a rate that the validation loss jumps about: the scheduler and patience both act.
ROUGH = ["lr=0.5", "epochs=12", "scheduler.patience=0", "early_stopping.patience=2"]
OFTEN = "checkpoint.every_steps=1"


@pytest.fixture
def folders(tmp_path):
    return tmp_path / "run", tmp_path / "reference"


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["trainer.val_check_interval=4"],
        ["trainer.check_val_every_n_epoch=2", "max_steps=47"],
        ["trainer.check_val_every_n_epoch=null", "trainer.val_check_interval=20"],
    ],
    ids=["each epoch", "within epochs", "every other epoch", "across epochs"],
)
def test_any_mix_of_stops_and_crashes_ends_in_the_same_bits(folders, settings):
    folder, reference = folders
    words = [*ROUGH, *settings, *callback("Diary"), *callback("Arguments")]
    words += ["checkpoint.every_steps=4"]
    assert toy(reference, *words) == 0

    validated = 14 if "trainer.val_check_interval=4" in settings else 20
    assert toy(folder, *words, *callback("SignalSelf", step=3)) == 143
    assert toy(folder, *words, *callback("Crash", step=7)) == 1
    assert toy(folder, *words, *callback("SignalSelf", step=10)) == 143  # an epoch's last step
    assert toy(folder, *words, *callback("SignalSelf", step=validated, validating=True)) == 143
    assert toy(folder, *words, *callback("Crash", step=21)) == 1
    assert toy(folder, *words) == 0

    assert_same_run(folder, reference)
    assert checkpoint(folder)["callbacks"] == checkpoint(reference)["callbacks"]
    assert checkpoint(folder)["global_step"] == status(folder)["step"]


def test_the_rough_settings_exercise_the_scheduler_and_patience(tmp_path):
    toy(tmp_path, *ROUGH)
    rows = [line.split(",") for line in (tmp_path / "training_log.csv").read_text().split()]
    training = result(tmp_path)["training"]

    assert rows[0] == ["epoch", "train_loss", "val_loss", "lr"]
    assert [int(row[0]) for row in rows[1:]] == list(range(1, training["epochs"] + 1))
    assert float(rows[-1][3]) < float(rows[1][3]) == 0.5
    assert training["ended_by"] == "early_stopping"
    assert training["epochs"] == training["best_epoch"] + 2
    # The score is that of the best weights, not of the last.
    best = min(float(row[2]) for row in rows[1:])
    assert result(tmp_path)["metrics"]["test/mse"] == pytest.approx(best)
    assert best < float(rows[-1][2])


def test_each_epoch_sees_every_sample_once_in_a_new_order(tmp_path):
    toy(tmp_path, "epochs=2", "batch_size=64", *callback("Diary"))
    entries = checkpoint(tmp_path)["callbacks"]["Diary"]["entries"]
    first, second = ([i for e in entries if e[0] == epoch for i in e[2]] for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(200))
    assert first != second


def test_the_seed_decides_the_bits(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        toy(tmp_path / name, f"seed={seed}")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert result(tmp_path / "a")["objective"] != result(tmp_path / "c")["objective"]


@pytest.mark.parametrize("short", ["epochs=1", "max_steps=13", "max_steps=20"])
def test_a_larger_budget_extends_a_finished_run(folders, short):
    folder, reference = folders
    toy(reference)
    toy(folder, short)
    assert result(folder)["training"]["ended_by"] == short.split("=")[0]
    assert toy(folder) == 0
    assert_same_run(folder, reference)


def test_a_larger_budget_gives_a_run_that_stopped_early_new_patience(tmp_path):
    toy(tmp_path, *ROUGH)
    before = result(tmp_path)["training"]["epochs"]
    toy(tmp_path, *ROUGH, "epochs=50")
    assert result(tmp_path)["training"]["epochs"] >= before + 2


def test_a_budget_below_what_is_done_ends_the_run_there(tmp_path):
    toy(tmp_path, *callback("SignalSelf", step=15))
    assert toy(tmp_path, "max_steps=5") == 0
    assert result(tmp_path)["training"]["steps"] == 15


def test_a_moved_run_resumes_on_other_hardware_with_its_batch_size(tmp_path):
    old, new, reference = tmp_path / "old", tmp_path / "new", tmp_path / "reference"
    toy(reference, "hardware=l4")
    toy(old, "hardware=l4", *callback("SignalSelf", step=9))
    shutil.move(old, new)

    assert run(["resume", str(new), "hardware=low", "~callbacks.SignalSelf"]) == 0

    assert_same_run(new, reference)
    for file in filter(lambda path: path.is_file(), new.rglob("*")):
        assert str(old).encode() not in file.read_bytes()
        assert str(new).encode() not in file.read_bytes()


@pytest.mark.parametrize("damage", ["truncated", "one bit", "empty", "missing"])
def test_a_damaged_last_checkpoint_falls_back(folders, capsys, damage):
    folder, reference = folders
    toy(reference)
    toy(folder, OFTEN, *callback("SignalSelf", step=15))
    last = folder / "checkpoints/last.ckpt"
    content = bytearray(last.read_bytes())
    content[content.index(weights(folder)["network.0.weight"].numpy().tobytes())] ^= 1
    last.write_bytes({"truncated": content[:999], "one bit": content}.get(damage, b""))
    if damage == "missing":
        last.unlink()

    assert toy(folder) == 0

    assert "Falling back to previous.ckpt, from step 14" in capsys.readouterr().out
    assert_same_run(folder, reference)


def test_a_run_without_a_whole_checkpoint_is_not_started_afresh(tmp_path, capsys):
    toy(tmp_path, *callback("SignalSelf", step=15))
    before = status(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    assert toy(tmp_path) == 2
    assert "last.ckpt is missing and previous.ckpt is missing" in capsys.readouterr().err
    assert status(tmp_path) == before


def test_best_is_rebuilt_from_last(folders):
    folder, reference = folders
    toy(reference, *ROUGH)
    toy(folder, *ROUGH, *callback("SignalSelf", step=status(reference)["step"] - 1))
    (folder / "checkpoints/best.ckpt").write_bytes(b"spoilt")
    toy(folder, *ROUGH)
    assert_same_run(folder, reference)


def test_a_warm_start_takes_the_weights_and_nothing_else(folders):
    folder, source = folders
    toy(source)
    assert toy(folder, f"init_from={source}", "lr=1e-12", "max_steps=1", "seed=5") == 0
    torch.testing.assert_close(weights(folder), weights(source, "best"))
    assert status(folder)["step"] == 1


def test_a_warm_start_from_another_network_is_refused(folders, capsys):
    folder, source = folders
    toy(source, "max_steps=1")
    assert toy(folder, f"init_from={source}", "model.width=9") == 2
    assert "another network" in capsys.readouterr().err
    assert not folder.exists()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_a_pickle_in_a_checkpoint_is_never_run(tmp_path, capsys):
    torch.save({"state_dict": Payload(tmp_path / "ran")}, tmp_path / "theirs.ckpt")
    assert toy(tmp_path / "run", f"init_from={tmp_path / 'theirs.ckpt'}") == 2
    assert "Python objects" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()
