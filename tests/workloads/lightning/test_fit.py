"""A user's module trains as it would under a plain Trainer, and gets what our models get."""

import importlib
import math
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging

from tests.support.lightning_project import MODULES, PROJECT, hook, modules, train
from tests.support.training import attempts, checkpoint, result, status, weights
from trainshed.config.overrides import write
from trainshed.runs.metrics import History, read_rows

GAN = [*PROJECT, "model=gan"]
OLD = [f"model._target_={MODULES}.OldClassifier", f"data._target_={MODULES}.OldBlobs"]


def plainly(folder, module=None, data=None, *, old=False, schedule="plateau", **arguments):
    """What the user's own script does. Returns the trained module and its Trainer."""
    package = importlib.import_module("pytorch_lightning" if old else "lightning.pytorch")
    package.seed_everything(0, workers=True, verbose=False)
    if module:
        module, data = module(), None
    else:
        data = (modules.OldBlobs if old else modules.Blobs)(8, **data or {})
        optimizer = partial(torch.optim.Adam, lr=0.05, betas=(0.9, 0.99))
        kind = modules.OldClassifier if old else modules.Classifier
        module = kind(modules.Net(8), optimizer, schedule=schedule)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = package.Trainer(**{"max_epochs": 3} | quiet | arguments, default_root_dir=folder)
    trainer.fit(module, datamodule=data)
    return module, trainer


def curves(folder):
    history = History(row for row, _ in read_rows(folder / "metrics.jsonl"))
    return {
        name: [point.value for point in curve.values() if not point.is_result]
        for name, curve in history.curves.items()
    }


@pytest.mark.parametrize(
    ("words", "plain"),
    [
        ([], {}),
        (OLD, {"old": True}),
        (["data.kind=stream"], {"data": {"kind": "stream"}}),
        (["data.kind=augmented", "seed=0"], {"data": {"kind": "augmented"}}),
        (["data.val_loaders=2"], {"data": {"val_loaders": 2}}),
        (["model.schedule=onecycle"], {"schedule": "onecycle"}),
        (
            ["trainer.limit_val_batches=0", "model.schedule=null"],
            {"limit_val_batches": 0, "schedule": None},
        ),
        (
            ["grad_clip=0.01", "trainer.accumulate_grad_batches=4", "trainer.precision=64-true"],
            {"gradient_clip_val": 0.01, "accumulate_grad_batches": 4, "precision": "64-true"},
        ),
        (["trainer.max_steps=8", "trainer.max_epochs=-1"], {"max_steps": 8}),
    ],
)
def test_the_weights_are_those_of_a_plain_trainer(tmp_path, words, plain):
    assert train(tmp_path / "run", *words) == 0
    module, _ = plainly(tmp_path, **plain)
    torch.testing.assert_close(weights(tmp_path / "run"), module.state_dict(), rtol=0, atol=0)


def test_a_gan_with_its_own_loader_keeps_its_last_weights(tmp_path):
    run = tmp_path / "run"
    assert train(run, project=GAN) == 0
    module, _ = plainly(tmp_path, partial(modules.Gan, 8))
    torch.testing.assert_close(weights(run, "best"), module.state_dict(), rtol=0, atol=0)
    assert result(run)["objective"] is None
    assert result(run)["training"]["steps"] == status(run)["step"] == 18


def test_the_result_is_that_of_the_best_checkpoint(tmp_path):
    run = tmp_path / "run"
    assert train(run, "epochs=5", "monitor.metric=val/loss", "monitor.mode=max") == 0
    losses, stored = curves(run)["val/loss"], result(run)
    assert stored["metrics"]["val/loss"] == max(losses) == -stored["objective"] != losses[-1]
    assert stored["training"]["best_epoch"] == losses.index(max(losses)) + 1
    assert stored["baselines"] == {}
    module = modules.Classifier.load_from_checkpoint(
        run / "checkpoints" / "best.ckpt", net=modules.Net(8), optimizer=None, weights_only=True
    ).eval()
    assert module.hparams.name == "mine"
    points = modules.Points(modules.TEST, 9)
    loss = module.loss({"x": points.x, "y": points.y}).item()
    assert stored["metrics"]["test/loss"] == pytest.approx(loss)


def test_weights_that_change_after_the_last_epoch_are_judged_too(tmp_path):
    assert (
        train(tmp_path / "zero", f"model._target_={MODULES}.Curious", "model.optimizer.lr=1") == 0
    )
    assert result(tmp_path / "zero")["metrics"]["test/loss"] == pytest.approx(math.log(2))
    averaging = {"_target_": "lightning.pytorch.callbacks.StochasticWeightAveraging"}
    words = [f"callbacks.swa={write(averaging | {'swa_lrs': 0.1, 'swa_epoch_start': 1})}"]
    assert train(tmp_path / "swa", *words, "model.schedule=null") == 0
    module, _ = plainly(tmp_path, schedule=None, callbacks=StochasticWeightAveraging(0.1, 1))
    assert torch.equal(weights(tmp_path / "swa")["net.0.weight"], module.net[0].weight)


def test_a_run_finishes_without_a_test_split_or_without_a_test_that_fails(tmp_path):
    words = [f"data._target_={MODULES}.NoTestSplit", "epochs=1"]
    assert train(tmp_path / "none", *words) == 0
    assert train(tmp_path / "broken", *words, "data.kind=broken") == 1
    assert "trainer.limit_test_batches=0" in (tmp_path / "broken/train.log").read_text()
    assert (
        train(tmp_path / "broken", *words, "data.kind=broken", "trainer.limit_test_batches=0") == 0
    )
    assert result(tmp_path / "none")["metrics"] == result(tmp_path / "broken")["metrics"]


def test_an_optimiser_may_have_no_learning_rate(tmp_path):
    words = ["model.optimizer._target_=transformers.Adafactor", "model.optimizer.lr=null"]
    assert train(tmp_path, *words, "~model.optimizer.betas", "model.schedule=null", "epochs=1") == 0
    assert (tmp_path / "training_log.csv").read_text().endswith(",\n")


def test_early_stopping_follows_the_monitor_and_is_off_by_default(tmp_path):
    constant = ["epochs=8", "monitor.metric=val/count"]
    assert train(tmp_path / "all", *constant) == 0
    assert train(tmp_path / "few", *constant, "early_stopping.patience=2") == 0
    ends = [result(tmp_path / name)["training"] for name in ("all", "few")]
    assert [(end["epochs"], end["ended_by"]) for end in ends] == [
        (8, "epochs"),
        (3, "early_stopping"),
    ]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["+model.prefix=val_"], "val_loss"),
        (["data.val_loaders=2"], "val/loss/dataloader_idx_0"),
        (["max_steps=2"], "val/loss"),
        (["trainer.check_val_every_n_epoch=5", "model.schedule=null"], "val/loss"),
        (["monitor.metric=train/loss"], "train/loss"),
        (["monitor.metric=train/loss", "data.val_loaders=0", "model.schedule=null"], "train/loss"),
    ],
)
def test_a_run_has_an_objective(tmp_path, words, name):
    assert train(tmp_path, *words) == 0
    assert result(tmp_path)["objective"] == checkpoint(tmp_path, "best")["best"]["metrics"][name]


def test_auto_takes_the_tiers_batch_size_and_keeps_it(tmp_path):
    words = ["data.batch_size=auto", "+model.batch_sizes={cpu:15,max:45}"]
    assert train(tmp_path, *words, "epochs=1") == 0
    assert train(tmp_path, *words, "epochs=2", "hardware=l4") == 0
    assert status(tmp_path)["step"] == 2 * 45 / 15
    assert [each["hardware"]["batch_size"] for each in attempts(tmp_path)] == [15, 15]


def test_out_of_memory_leads_to_the_same_updates_from_smaller_batches(tmp_path):
    words = ["model.schedule=null", "trainer.limit_train_batches=5", "checkpoint.every_steps=1"]
    words += ["model.net._target_=torch.nn.Linear", "~model.net.width"]
    words += ["+model.net.in_features=4", "+model.net.out_features=2"]
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "run", *words, *hook("ShortOfMemory", most=2, epoch=1, batch=2)) == 0
    assert [each["hardware"]["micro_batch_size"] for each in attempts(tmp_path / "run")][-1] == 2
    assert status(tmp_path / "run")["step"] == 15
    for name in ("net.weight", "net.bias"):
        torch.testing.assert_close(
            weights(tmp_path / "run")[name], weights(tmp_path / "whole")[name]
        )


def test_out_of_memory_under_manual_optimisation_says_why_it_cannot_go_on(tmp_path):
    assert train(tmp_path, *hook("ShortOfMemory", most=4), project=GAN) == 1
    assert "manual optimisation" in status(tmp_path)["error"]


@pytest.mark.parametrize("project", [None, GAN], ids=["returned loss", "manual"])
def test_a_nan_loss_fails_the_run_and_spoils_no_checkpoint(tmp_path, project):
    options = {"project": project} if project else {}
    assert train(tmp_path, *hook("Interrupt", epoch=1, batch=2, how="nan"), **options) == 1
    assert "not finite" in status(tmp_path)["error"]
    assert all(each.isfinite().all() for each in weights(tmp_path).values())


def test_init_from_starts_from_the_best_weights(tmp_path):
    assert train(tmp_path / "first") == 0
    assert train(tmp_path / "next", f"init_from={tmp_path / 'first'}", "model.optimizer.lr=0") == 0
    ours, theirs = weights(tmp_path / "next"), weights(tmp_path / "first", "best")
    assert torch.equal(ours["net.0.weight"], theirs["net.0.weight"])


def test_a_secret_among_the_hyperparameters_reaches_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_KEY", secret := "k3y-that-must-not-leak")
    words = ["+model.token=${oc.env:HUB_KEY}", "+data.token=${oc.env:HUB_KEY}", "logger=csv"]
    words += ["callbacks.own._target_=lightning.pytorch.callbacks.ModelCheckpoint"]
    assert train(tmp_path, *words) == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(list(tmp_path.glob("logs/**/*.ckpt"))) == 1
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
