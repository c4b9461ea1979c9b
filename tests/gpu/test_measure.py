"""`trainshed hardware --measure`."""

import shlex
import shutil

import pytest
import torch
import yaml

from tests.support.toy_task import ToyTask
from tests.support.training import HERE, ROOT, attempts
from trainshed.cli import measure
from trainshed.cli.main import run
from trainshed.hardware.measured import Measurement, best, sizes_from
from trainshed.worker import measuring


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/support/conf", tmp_path / "my conf")


@pytest.fixture
def quickly(monkeypatch):
    """In this process, and for the least number of steps."""
    monkeypatch.setattr(measuring, "SECONDS", 0)
    monkeypatch.setattr(measure, "measurements", measuring.measure)


def measured(folder, *words, hardware="cpu"):
    words = ["model=toy", f"python_path=[{ROOT}]", f"hardware={hardware}", *words]
    return run(["hardware", "--measure", "--config-dir", str(folder), *words])


def profile(folder):
    return yaml.safe_load((folder / "hardware/measured.yaml").read_text())


def rows(output):
    return [line.split() for line in output.splitlines() if line.strip()[:1].isdigit()]


def found(*rates, peaks=(1, 1, 1, 1)):
    same = {"precision": "32-true", "room_mib": 100}
    return [
        Measurement(batch_size=8 << i, samples_per_second=rate, peak_mib=peak, **same)
        for i, (rate, peak) in enumerate(zip(rates, peaks, strict=True))
    ]


def test_the_printed_command_trains_with_what_was_measured(device, folder, tmp_path, capsys):
    """In a real process."""
    hardware = "cpu" if device.type == "cpu" else "auto"
    assert measured(folder, "data.rows=10", hardware=hardware) == 0
    output = capsys.readouterr().out
    assert [row[0] for row in rows(output)] == ["1"]
    assert ("card" in profile(folder)) == (device.type == "cuda")

    words = shlex.split(output.partition("Use it with: trainshed ")[2])
    assert run([*words, *HERE, "max_steps=1", f"run_dir={tmp_path}/run"]) == 0
    used, sizes = attempts(tmp_path / "run")[0]["hardware"], profile(folder)["measured"]["toy"]
    assert {key: used[key] for key in sizes} == sizes
    assert sizes["micro_batch_size"] == 1 < sizes["batch_size"]

    assert run([*words, *HERE, "max_steps=1", "batch_size=7", f"run_dir={tmp_path}/own"]) == 0
    assert attempts(tmp_path / "own")[0]["hardware"]["batch_size"] == 7


def test_the_smallest_size_that_is_as_fast_as_any_with_room_is_chosen():
    assert best(found(10, 98, 100, 90)).batch_size == 16
    assert best(found(10, 20, 40, 80, peaks=(10, 40, 80, 95))).batch_size == 32
    assert sizes_from(found(10, 98, 100, 90), 64).model_dump() == {
        "batch_size": 64,
        "micro_batch_size": 16,
    }
    assert sizes_from(found(10, 20, 40, 80), 16).batch_size == 64


def test_measuring_stops_where_memory_ends(folder, quickly, capsys):
    assert measured(folder, "model.fits=3") == 0
    assert [row[0] for row in rows(capsys.readouterr().out)] == ["1", "2"]


def test_so_it_does_for_a_task_without_micro_batches(folder, quickly, capsys, monkeypatch):
    def learn(task, indices):
        if len(indices) > 1:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(ToyTask, "learn", learn)
    assert measured(folder) == 0
    assert [row[0] for row in rows(capsys.readouterr().out)] == ["1"]


def test_a_profile_names_no_card_that_was_not_measured(folder, quickly, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert measured(folder, "data.rows=10", hardware="a100") == 0
    assert profile(folder)["tier"] == "cpu"
    assert not {"card", "memory_gb"} & set(profile(folder))


def test_a_profile_loses_nothing_without_force(folder, quickly, capsys):
    few, other = "data.rows=10", "model.name=other"
    assert measured(folder, few) == 0
    assert measured(folder, few, other) == 0
    assert set(profile(folder)["measured"]) == {"toy", "other"}
    assert measured(folder, few) == 2
    assert "has sizes for toy already" in capsys.readouterr().err
    assert measured(folder, few, "hardware.threads=1", "model.name=third") == 2
    assert measured(folder, few, "--force") == 0
    assert set(profile(folder)["measured"]) == {"toy", "other"}
    assert measured(folder, few, "--name", "cpu") == 2
