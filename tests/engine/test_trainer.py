"""Users' own Trainer arguments and callbacks."""

import pytest

from tests.support.training import callback, checkpoint, result, status, toy


def test_limit_train_batches_shortens_the_epoch(tmp_path):
    toy(tmp_path, "+trainer.limit_train_batches=4", "trainer.num_sanity_val_steps=1")
    assert result(tmp_path)["training"]["steps"] == 12


def test_lightnings_own_callbacks_work(tmp_path):
    words = [
        "+callbacks.stop={_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/loss}",
        "callbacks.stop.stopping_threshold=100",
        "+callbacks.keep={_target_:lightning.pytorch.callbacks.ModelCheckpoint,filename:mine}",
        f"callbacks.keep.dirpath={tmp_path}/theirs",
    ]
    assert toy(tmp_path / "run", *words) == 0
    training = result(tmp_path / "run")["training"]
    assert (training["steps"], training["ended_by"]) == (10, "callback")
    assert (tmp_path / "theirs/mine.ckpt").exists()


def test_debug_overfit_memorises_one_batch(tmp_path):
    words = ["debug=overfit", "epochs=80", "model.dropout=0", "model.width=32", "batch_size=4"]
    toy(tmp_path, *words, "lr=0.03", *callback("Diary"))
    assert len({tuple(e[2]) for e in checkpoint(tmp_path)["callbacks"]["Diary"]["entries"]}) == 1
    assert result(tmp_path)["objective"] < 0.01


def test_time_alone_brings_checkpoints(tmp_path):
    toy(tmp_path, "checkpoint.every_minutes=1e-9", *callback("Crash", step=7))
    assert checkpoint(tmp_path)["trainshed"]["step"] == status(tmp_path)["checkpoint_step"] == 6


def test_a_callback_state_that_could_not_be_loaded_fails_at_once(tmp_path):
    assert toy(tmp_path, *callback("Hoarder")) == 1
    assert "callback Hoarder" in status(tmp_path)["error"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("trainer.max_epochs=3", "Use epochs instead"),
        ("trainer.limit_val_batchs=3", "Did you mean limit_val_batches?"),
        ("trainer.limit_val_batches=0", "above 0"),
        ("trainer.profiler=nonsense", "simple"),
        ("trainer.val_check_interval=11", "val_check_interval"),
        ("trainer.limit_train_batches=0.01", "limit_train_batches"),
        ("callbacks.a._target_=tests.support.callbacks.Dairy", "Did you mean Diary?"),
        ("callbacks.a._target_=tests.support.callbacks.Crash", "cannot be built"),
        ("callbacks.a._target_=pathlib.Path", "no Lightning Callback"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, capsys, word, message):
    assert toy(tmp_path / "run", word) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
