import pytest

from trainshed.config.compose import Composer
from trainshed.hardware.probe import Gpu, Machine
from trainshed.launchers import auto
from trainshed.launchers.plan import launcher_for

GTX1050 = Gpu("GPU-0", "NVIDIA GeForce GTX 1050", 2048, 1990, (6, 1))
RTX3050TI = Gpu("GPU-1", "NVIDIA GeForce RTX 3050 Ti Laptop GPU", 4096, 3900, (8, 6))
T4 = Gpu("GPU-2", "Tesla T4", 15360, 14910, (7, 5))
L4 = Gpu("GPU-3", "NVIDIA L4", 23034, 22500, (8, 9))
A100 = Gpu("GPU-4", "NVIDIA A100-SXM4-40GB", 40960, 40000, (8, 0))


@pytest.fixture
def decide(monkeypatch):
    def decide(gpus, *words):
        monkeypatch.setattr(auto, "probe", lambda: Machine(4, 16000, tuple(gpus)))
        launcher, reason = launcher_for(Composer().config(words))
        return type(launcher).__name__, reason

    return decide


@pytest.mark.parametrize(
    ("gpus", "word", "launcher", "reason"),
    [
        ([], "hardware=auto", "Ssh", "Training on box: this machine has no GPU."),
        ([], "hardware=cpu", "Local", "hardware=cpu needs no GPU"),
        ([GTX1050], "hardware=auto", "Ssh", "has 2 GB, less than the 4 GB"),
        ([GTX1050], "hardware=low", "Local", "GTX 1050"),
        ([RTX3050TI], "hardware=auto", "Local", "3050 Ti"),
        ([RTX3050TI], "hardware=high", "Ssh", "less than the 8 GB of hardware=high"),
        ([T4], "hardware=l4", "Ssh", "T4 has 15 GB, less than the 24 GB of hardware=l4"),
        ([GTX1050, L4], "hardware=l4", "Local", "L4"),
        ([A100], "hardware=l4", "Local", "A100"),
        ([L4], "hardware.devices=2", "Ssh", "1 of the 2 GPUs"),
    ],
)
def test_a_machine_that_falls_short_sends_the_run_to_the_host(decide, gpus, word, launcher, reason):
    chosen, why = decide(gpus, word, "launcher.host=box")
    assert chosen == launcher
    assert reason in why


def test_without_a_host_it_stays_and_says_how_to_name_one(decide, monkeypatch):
    launcher, reason = decide([])
    assert launcher == "Local"
    assert "TRAINSHED_GPU_HOST" in reason

    monkeypatch.setenv("TRAINSHED_GPU_HOST", "box")
    assert decide([])[0] == "Ssh"
    assert decide([], "debug=fast")[0] == decide([], "launcher=local")[0] == "Local"
    assert "other" in decide([], "launcher.host=other")[1]
