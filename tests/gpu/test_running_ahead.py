"""Steps whose figures the host does not read must end where those that it reads do."""

import json

import pytest
import torch

from tests.support.toy_task import ToyTask
from tests.support.training import (
    assert_same_run,
    callback,
    checkpoint,
    result,
    status,
    toy,
    weights,
)
from trainshed.engine import update
from trainshed.engine.step_stats import StepStats
from trainshed.engine.update import Loss
from trainshed.workloads.language.muon import Muon

SIZES = ["batch_size=20", "micro_batch_size=12"]
# 50 steps an epoch. Without dropout, the same steps overflow on any device.
FP16 = ["hardware.precision=fp16", "batch_size=4", "epochs=2", "model.dropout=0"]


@pytest.fixture
def unread(monkeypatch):
    """How many updates each reading found."""
    counts, flush = [], StepStats.flush
    monkeypatch.setattr(StepStats, "flush", lambda self: counts.append(self.unread) or flush(self))
    return counts


def losses(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: loss for row in rows if (loss := row["metrics"].get("train/loss"))}


@pytest.mark.parametrize(
    "words",
    [
        [*SIZES, "model.batch_norm=true", "model.nan_steps=[1,5,6,20]"],
        [*SIZES, "hardware.precision=bf16", "model.fits=7", "grad_clip=null"],
        [*FP16, "model.nan_steps=[70]", "lr=1e-4"],
    ],
    ids=["NaN and batch norm", "bf16 and little memory", "fp16"],
)
def test_running_ahead_changes_nothing(device, tmp_path, monkeypatch, unread, words):
    ahead, in_step = tmp_path / "ahead", tmp_path / "in step"
    assert toy(ahead, *words) == 0
    assert max(unread) >= 9
    unread.clear()
    monkeypatch.setattr(update, "queues_work", lambda _: False)
    assert toy(in_step, *words) == 0
    assert max(unread) == 1

    assert_same_run(ahead, in_step)
    assert losses(ahead) == losses(in_step)
    assert result(ahead)["training"] == result(in_step)["training"]


def test_nan_that_persists_fails_the_run_when_it_is_read(device, tmp_path):
    assert toy(tmp_path, *SIZES, f"model.nan_steps={list(range(13, 40))}") == 1
    assert "from step 13 to step 22" in status(tmp_path)["error"]
    assert all(each.isfinite().all() for each in weights(tmp_path).values())


@pytest.fixture
def steeper(monkeypatch):
    """From step 62 on, gradients are so large that the loss scale must fall."""
    loss = ToyTask.loss

    def steep(task, split, indices):
        total, weight = loss(task, split, indices)
        return Loss(total * 64 if split == "train" and task.state.step >= 61 else total, weight)

    monkeypatch.setattr(ToyTask, "loss", steep)


def test_fp16_lowers_its_scale_between_two_readings(device, tmp_path, steeper):
    """With the scale fixed until step 80, ten steps in a row would be lost, and the run too."""
    assert toy(tmp_path, *FP16, *callback("SignalSelf", step=60)) == 143
    before = checkpoint(tmp_path)["trainshed"]
    assert toy(tmp_path, *FP16) == 0
    after = checkpoint(tmp_path)["trainshed"]
    skipped = after["skipped"] - before["skipped"]
    assert 3 <= skipped <= 9
    assert after["loss_scale"] == before["loss_scale"] / 2**skipped


def test_the_loss_scale_does_not_depend_on_when_a_run_stops(device, tmp_path, monkeypatch, steeper):
    monkeypatch.setattr(update, "STEPS_BEFORE_SCALING_UP", 36)  # once before step 62, once after
    assert toy(tmp_path / "whole", *FP16) == 0
    for step in (38, 63, 97):
        assert toy(tmp_path / "broken", *FP16, *callback("SignalSelf", step=step)) == 143
    assert toy(tmp_path / "broken", *FP16) == 0

    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    ours, theirs = (checkpoint(tmp_path / name)["trainshed"] for name in ("broken", "whole"))
    for key in ("loss_scale", "steps_at_scale", "skipped"):
        assert ours[key] == theirs[key] > 0


def test_a_run_resumes_exactly_between_two_readings(device, tmp_path):
    words = [*SIZES, "model.batch_norm=true", "model.nan_steps=[4,17]", "checkpoint.every_steps=7"]
    assert toy(tmp_path / "whole", *words) == 0
    assert toy(tmp_path / "broken", *words, *callback("SignalSelf", step=5)) == 143
    assert toy(tmp_path / "broken", *words, *callback("Crash", step=18)) == 1
    assert toy(tmp_path / "broken", *words) == 0
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert result(tmp_path / "broken")["training"]["skipped"] == 2


def test_muon_skips_a_step_that_the_device_refuses(device):
    def trained(on_device):
        torch.manual_seed(0)
        shapes = [(6, 4), (5, 4), (4,)]
        parameters = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        optimizer = Muon(parameters[:1], parameters[1:], lr=0.1, weight_decay=0.5)
        for factor in (torch.nan, 1, 1, torch.inf, 1):
            for each in parameters:
                each.grad = factor * torch.randn_like(each)
            if on_device:
                optimizer.skip = torch.tensor(float(factor != 1), device=device)
            if on_device or factor == 1:
                optimizer.step()
        return parameters, optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(on_device=True), trained(on_device=False))
