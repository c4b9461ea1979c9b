"""Each optimiser and each schedule: the same as torch's, and resumed exactly."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from tests.support.toy_task import ToyTask, ToyWorkload
from tests.support.training import assert_same_run, callback, checkpoint, toy
from trainshed.config.optimization import MuonConfig
from trainshed.engine.fit import Refit
from trainshed.engine.optimizers import build_optimizer


@pytest.fixture
def rates(monkeypatch):
    """Of each step, as a share of the toy's lr."""
    seen, learn = [], ToyTask.learn

    def spy(task, indices):
        seen.append(task.trainer.optimizers[0].param_groups[-1]["lr"] / 1e-2)
        learn(task, indices)

    monkeypatch.setattr(ToyTask, "learn", spy)
    return seen


def rates_under(make, steps):
    optimizer = torch.optim.SGD([torch.zeros(())], lr=1)
    scheduler, found = make(optimizer), []
    for _ in range(steps):
        found += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return found


def cosine(steps, final=0):
    return rates_under(lambda each: lr_scheduler.CosineAnnealingLR(each, steps, final), steps)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "optimizer=sgd scheduler=cosine scheduler.warmup_steps=4 scheduler.final=0.1",
            [0.25, 0.5, 0.75, 1, *cosine(16, 0.1)],
        ),
        (
            "optimizer=muon scheduler=onecycle",
            rates_under(lambda each: lr_scheduler.OneCycleLR(each, 1, 20), 20),
        ),
        ("optimizer=adamw scheduler.warmup_steps=15", [min(1, n / 15) for n in range(1, 21)]),
    ],
    ids=["sgd, cosine", "muon, onecycle", "adamw, plateau"],
)
def test_the_rates_are_torchs_and_a_resume_is_exact(tmp_path, rates, words, expected):
    words = [*words.split(), "epochs=2", "checkpoint.every_steps=4"]
    assert toy(tmp_path / "whole", *words) == 0
    assert rates == pytest.approx(expected)
    history = checkpoint(tmp_path / "whole")["trainshed"]["history"]
    assert history[1]["val_loss"] < history[0]["val_loss"]

    assert toy(tmp_path / "broken", *words, *callback("SignalSelf", step=3)) == 143
    assert toy(tmp_path / "broken", *words, *callback("Crash", step=14)) == 1
    assert toy(tmp_path / "broken", *words) == 0
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize("steps", [1, 7])
def test_one_cycle_takes_any_budget(tmp_path, rates, steps):
    assert (
        toy(tmp_path, "scheduler=onecycle", "scheduler.warmup_steps=9", f"max_steps={steps}") == 0
    )
    assert max(rates) == pytest.approx(1)


def test_a_longer_budget_stretches_the_curve_and_a_refit_follows_both(tmp_path, rates, monkeypatch):
    assert toy(tmp_path, "scheduler=cosine", "epochs=1") == 0

    def on_twice_the_data(job):
        task = fits[0].build(job)
        task.splits["train"] = [torch.cat([each, each]) for each in task.splits["train"]]
        return task

    def stages(workload):
        fits.append(workload.fit)
        return [workload.fit, Refit(on_twice_the_data, workload.fit)]

    fits = []
    monkeypatch.setattr(ToyWorkload, "stages", stages)
    assert toy(tmp_path, "scheduler=cosine", "epochs=2") == 0
    assert rates[:20] == pytest.approx(cosine(10) + cosine(20)[10:])
    assert rates[20:] == pytest.approx([rate for rate in rates[:20] for _ in range(2)])


def test_muon_steps_hidden_matrices_and_adamw_the_rest():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 6), nn.Linear(6, 1))
    table, hidden, bias, head, last = (theirs := copy.deepcopy(ours)).parameters()
    optimizers = [
        build_optimizer(MuonConfig(), ours.parameters(), 0.1, 0.2, [ours[0].weight]),
        torch.optim.Muon([hidden], 0.1, 0.2, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([table, head], 0.1, weight_decay=0.2, fused=True),
        torch.optim.AdamW([bias, last], 0.1, weight_decay=0, fused=True),
    ]
    for _ in range(3):
        for network in (ours, theirs):
            network.zero_grad()
            network(torch.arange(5)).square().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
