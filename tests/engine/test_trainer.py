"""Users' own Trainer arguments and callbacks."""

from pathlib import PurePosixPath

import pytest
import torch

from tests.support.ranks import train_ranks
from tests.support.toy_task import ToyNetwork, ToyTask, ToyWorkload
from tests.support.training import (
    callback,
    checkpoint,
    result,
    status,
    toy,
)
from trainshed.config.compose import Composer
from trainshed.config.schema import Part
from trainshed.engine.ranks import CPU
from trainshed.engine.trainer import build_trainer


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


def seen_by_callback(folder):
    return checkpoint(folder)["callbacks"]["Arguments"]["seen"]


def test_a_callback_sees_the_runs_counters_and_all_ranks(tmp_path):
    train_ranks(tmp_path, "batch_size=200", "epochs=2", *callback("Arguments"))
    hooks = {"batch start": 0, "step": 0, "batch end": 1, "validation": 1, "epoch end": 1}
    assert seen_by_callback(tmp_path) == [
        [hook, epoch, epoch + done, 2] for epoch in (0, 1) for hook, done in hooks.items()
    ]


@pytest.mark.parametrize(
    ("words", "steps"),
    [
        (["val_check_interval=0.4"], [4, 8, 14, 18, 24, 25]),
        (["val_check_interval=7", "check_val_every_n_epoch=null"], [7, 14, 21, 25]),
        (["val_check_interval=5", "check_val_every_n_epoch=2"], [15, 20, 25]),
        (["val_check_interval='00:00:00:00'"], list(range(1, 26))),
        (["val_check_interval='1:0:5:0'"], [25]),
        (["val_check_interval=5.0"], [5, 10, 15, 20, 25]),
    ],
)
def test_validations_come_when_lightnings_arguments_say_and_at_the_end(tmp_path, words, steps):
    toy(tmp_path, "max_steps=25", *(f"trainer.{word}" for word in words), *callback("Arguments"))
    assert [row[2] for row in seen_by_callback(tmp_path) if row[0] == "validation"] == steps


def test_a_callbacks_text_stays_text_and_its_nested_targets_are_built():
    given = {"a": "${oc.env:HOME}", "b": ["???", {"c": "\\${x} 100%25 ${"}], "d": None, "e": "1"}
    nested = {"path": {"_target_": "pathlib.PurePosixPath", "_args_": ["${x}"]}}
    part = Part(_target_="tests.support.callbacks.Arguments", **given, **nested)
    config = Composer().config([]).model_copy(update={"callbacks": {"mine": part}})
    (built,) = build_trainer(config, CPU).callbacks
    assert built.given == given | {"path": PurePosixPath("${x}")}


def test_a_task_without_parameters_trains_nothing(tmp_path, monkeypatch, capsys):
    build = ToyNetwork.__init__

    def frozen(network, config):
        build(network, config)
        network.requires_grad_(False)

    monkeypatch.setattr(ToyNetwork, "__init__", frozen)
    fits = []
    monkeypatch.setattr(ToyWorkload, "evaluate", lambda self: fits.append(self.fit) or 1 / 0)
    toy(tmp_path / "frozen")
    assert fits[0].training is None and not fits[0].task.training
    assert not (tmp_path / "frozen/checkpoints").exists()
    assert toy(tmp_path / "run", f"init_from={tmp_path}/frozen") == 2
    assert "trained no weights" in capsys.readouterr().err


@pytest.mark.parametrize("step", [13, 20])
def test_a_stop_at_the_start_of_a_resumed_epoch_ends_the_fit(tmp_path, step):
    toy(tmp_path, *callback("SignalSelf", step=step))
    assert toy(tmp_path, *callback("StopAtEpochStart")) == 0
    training = result(tmp_path)["training"]
    assert (training["steps"], training["ended_by"]) == (step, "callback")


def test_a_tasks_own_stop_is_validated(tmp_path, monkeypatch):
    def stop(task, *_):
        task.trainer.should_stop = task.state.step == 4

    monkeypatch.setattr(ToyTask, "on_train_batch_end", stop)
    assert toy(tmp_path) == 0
    assert result(tmp_path)["training"]["best_step"] == 4


def test_a_run_whose_time_is_up_keeps_its_training_when_extended(tmp_path):
    word = "trainer.max_time={milliseconds:1}"
    assert toy(tmp_path, word) == 0
    before = result(tmp_path)["training"]
    assert toy(tmp_path, word, "epochs=5") == 0
    assert result(tmp_path)["training"] == before


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_train(tmp_path, monkeypatch, dtype):
    build, loss = ToyTask.__init__, ToyTask.loss

    def with_offset(task, *arguments):
        build(task, *arguments)
        task.offset = torch.nn.Parameter(torch.ones(1, dtype=dtype))

    def with_penalty(task, split, indices):
        own = loss(task, split, indices)
        return own._replace(total=own.total + len(indices) * task.offset.float().square().sum())

    monkeypatch.setattr(ToyTask, "__init__", with_offset)
    monkeypatch.setattr(ToyTask, "loss", with_penalty)
    assert toy(tmp_path, "epochs=1") == 0
    assert 0 < checkpoint(tmp_path)["state_dict"]["offset"] < 0.95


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
