"""What `auto` means on a CPU."""

import pytest
import torch

from tests.support.toy_task import ToyTask
from tests.support.training import assert_same_run, attempts, callback, toy, weights
from trainshed.engine import memory


@pytest.fixture(autouse=True)
def uniform_samples(monkeypatch):
    monkeypatch.setattr(ToyTask, "uniform", True)


def chosen(folder, key):
    return [attempt["hardware"][key] for attempt in attempts(folder)]


def test_a_batch_that_outgrows_the_cache_goes_in_equal_parts(tmp_path, monkeypatch):
    words = ["model.dropout=0", "batch_size=20", "max_steps=3", "hardware.threads=1"]
    sample = 4 * (3 + 8 + 1)  # autograd keeps the inputs, the hidden values and the error
    monkeypatch.setattr(memory, "BYTES_AT_ONCE", 7 * sample)
    toy(tmp_path / "whole", *words)
    monkeypatch.setattr(memory, "BYTES_AT_ONCE", 6 * sample)
    toy(tmp_path / "parts", *words)
    toy(tmp_path / "asked", *words, "micro_batch_size=15")
    sizes = [chosen(tmp_path / name, "micro_batch_size") for name in ("whole", "parts", "asked")]
    assert sizes == [[20], [5], [15]]
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))


def test_auto_is_float32_and_a_run_that_recorded_bf16_resumes_in_it(tmp_path):
    words = ["model.batch_norm=true", "epochs=1"]
    toy(tmp_path / "auto", *words)
    assert chosen(tmp_path / "auto", "precision") == ["32-true"]
    toy(tmp_path / "whole", *words, "hardware.precision=bf16")
    assert toy(tmp_path / "run", *words, "hardware.precision=bf16", *callback("SignalSelf", step=4))
    assert toy(tmp_path / "run", *words) == 0
    assert chosen(tmp_path / "run", "precision") == ["bf16-mixed"] * 2
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_measuring_the_activations_leaves_no_trace(tmp_path, monkeypatch):
    toy(tmp_path / "measured", "model.batch_norm=true", "epochs=1")
    monkeypatch.setattr(ToyTask, "uniform", False)
    toy(tmp_path / "plain", "model.batch_norm=true", "epochs=1")
    assert_same_run(tmp_path / "measured", tmp_path / "plain")
