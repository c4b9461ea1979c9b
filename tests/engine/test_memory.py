"""A model that cannot fit is refused before it fills the memory."""

import signal
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch import nn

from tests.support.training import TOY, callback, checkpoint, status, toy
from trainshed.cli.main import run
from trainshed.errors import UserError
from trainshed.hardware.probe import Gpu

MB = 10**6


@pytest.fixture
def memory(monkeypatch):
    def having(size):
        real = psutil.virtual_memory()
        monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(total=size))
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=0))

    return having


def refusal(capsys):
    said = "".join(capsys.readouterr())
    assert "Traceback" not in said and "resume" not in said
    assert "The model is too large" in said and "model.width" in said
    return said


@pytest.mark.parametrize("width", [10**14, 2**62, 10**30])
def test_tensors_that_cannot_be_allocated(tmp_path, capsys, width):
    assert toy(tmp_path / "run", f"model.width={width}") == 2
    refusal(capsys)
    assert not (tmp_path / "run").exists()


def test_weights_that_fit_without_room_to_train(tmp_path, capsys, memory):
    memory(100 * MB)
    assert toy(tmp_path / "run", "model.width=1000000", "max_steps=1") == 2
    assert "5,000,001 parameters takes at least 0.2 GB, and this machine allows 0.1 GB" in refusal(
        capsys
    )


def test_a_run_that_is_resumed_on_too_small_a_machine_is_kept(tmp_path, capsys, memory):
    assert toy(tmp_path / "run", *callback("SignalSelf", step=3)) == 143
    capsys.readouterr()
    memory(1000)
    assert toy(tmp_path / "run") == 2
    assert "a device with more free memory" in capsys.readouterr().err
    assert status(tmp_path / "run")["state"] == "stopped"
    assert checkpoint(tmp_path / "run")["trainshed"]["step"] == 3


def build(function, *gpus):
    from trainshed.engine.memory import build_within_memory
    from trainshed.engine.ranks import TorchRanks

    job = SimpleNamespace(
        ranks=TorchRanks(), config=SimpleNamespace(seed=0), hardware=SimpleNamespace(gpus=gpus)
    )
    return build_within_memory(lambda _: function(), job)


def test_layers_stop_being_made_at_half_the_memory(memory):
    memory(10 * MB)
    made = []
    with pytest.raises(UserError, match="its weights alone"):
        build(lambda: [made.append(nn.Linear(500, 500, bias=False)) for _ in range(100)])
    assert sum(not layer.weight.is_meta for layer in made) == 5
    nn.Linear(2000, 2000)  # the count has ended


@pytest.mark.parametrize("reads_its_weights", [False, True])
def test_a_large_model_is_measured_without_its_weights(memory, monkeypatch, reads_its_weights):
    real = []

    def network():
        layers = []
        for _ in range(10):
            layers.append(nn.Linear(500, 500, bias=False))
            real.append(not layers[-1].weight.is_meta)
            if reads_its_weights:
                layers[-1].weight.sum().item()
        return nn.Sequential(*layers)

    plain = build(network).state_dict()
    monkeypatch.setattr("trainshed.engine.memory.LARGE_BYTES", 2 * MB)
    torch.testing.assert_close(build(network).state_dict(), plain, rtol=0, atol=0)
    memory(50 * MB)
    real.clear()
    with pytest.raises(UserError, match="2,500,000 parameters"):
        build(network)
    assert sum(real) == (12 if reads_its_weights else 2)


def test_what_takes_no_room_is_not_counted(memory):
    memory(10 * MB)

    def frugal():
        for _ in range(20):
            nn.Linear(500, 500)  # dropped at once
        tied = [nn.Linear(500, 500, bias=False)]
        for _ in range(20):
            tied.append(nn.Linear(1, 1, bias=False))
            tied[-1].weight = tied[0].weight
        return nn.Sequential(*tied, nn.LazyLinear(10**6))

    assert len(build(frugal)) == 22
    build(lambda: nn.Linear(1000, 500).requires_grad_(False))
    with pytest.raises(UserError, match="at least"):
        build(lambda: nn.Linear(1000, 500))


def test_on_a_gpu_the_card_must_hold_weights_gradients_and_moments():
    def card(mib):
        return Gpu("GPU-0", "NVIDIA T4", mib, mib, (7, 5))

    build(lambda: nn.Linear(512, 512, bias=False), card(4))
    with pytest.raises(UserError, match="the NVIDIA T4 has"):
        build(lambda: nn.Linear(512, 512), card(4))


def test_a_card_that_is_too_full_for_the_first_step(tmp_path, capsys, monkeypatch):
    def step(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    assert toy(tmp_path / "run") == 2
    assert "trainshed resume" not in "".join(capsys.readouterr())
    assert "The model is too large (CUDA out of" in status(tmp_path / "run")["error"]


def test_the_limit_is_the_tightest_of_the_machine_and_its_cgroups(tmp_path, memory):
    from trainshed.hardware.memory import memory_limit

    memory(900)
    files = {"job/step/memory.max": "max", "job/memory.max": 500, "other/memory.max": 1}
    for name, text in (files | {"memory/old/memory.limit_in_bytes": 300}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    for groups, limit in {"0::/": 900, "0::/job/step": 500, "4:memory:/old\n0::/": 300}.items():
        (tmp_path / "own").write_text(groups)
        assert memory_limit(tmp_path, tmp_path / "own") == limit


def test_a_worker_that_the_kernel_kills_for_memory_is_not_told_to_resume(
    tmp_path, capsys, monkeypatch
):
    from trainshed.launchers import local
    from trainshed.supervisor import attempt

    kill = ["sh", "-c", f"kill -{signal.SIGKILL.value} $$"]
    monkeypatch.setattr(local, "worker_command", lambda *_: kill)
    monkeypatch.setattr(attempt, "memory_kills", iter([7, 8]).__next__)
    assert run(["train", *TOY, "mlflow.enabled=false", f"run_dir={tmp_path}/run"]) == 1
    said = capsys.readouterr().err
    assert "the kernel killed the worker" in said and "resume" not in said
