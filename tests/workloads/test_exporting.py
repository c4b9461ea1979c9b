"""ONNX: each network from raw bars to forecasts, and the check that guards the file."""

import json
import sys
from importlib.util import find_spec
from typing import NamedTuple

import pytest
import torch
from polars import concat
from torch import Tensor, nn

import trainshed
from tests.support.needs import require
from tests.support.panels import two_symbols
from tests.support.trained import assert_reproduces, finished
from trainshed.cli.main import run as command
from trainshed.errors import RunError, UserError
from trainshed.workloads.exporting import export_onnx


@pytest.fixture
def onnxruntime():
    require(all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))), "no export extra")
    return pytest.importorskip("onnxruntime")


class One(NamedTuple):
    x: Tensor


def example(batch):
    return One(torch.ones(batch, 2))


@pytest.mark.parametrize("name", ["tft", "mamba2", "cfc"])
def test_the_export_reproduces_the_test_split(name, tmp_path, onnxruntime, capsys):
    bars = two_symbols(100)
    run = finished(tmp_path, bars, f"model={name}", "data.context=4")
    assert command(["export", str(run)]) == 0
    assert str(run / "model.onnx") in capsys.readouterr().out

    session = onnxruntime.InferenceSession(run / "model.onnx")
    parts = [
        batch.forecasts(session.run(["quantiles"], batch.inputs)[0])
        for batch in trainshed.load(run).batches(bars)
    ]
    assert_reproduces(run, concat(parts))
    assert {each.shape[0] for each in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    assert json.loads(session.get_modelmeta().custom_metadata_map["symbols"]) == ["AAA", "BBB"]
    assert b".py" not in (run / "model.onnx").read_bytes()


class Different(nn.Module):
    def forward(self, inputs):
        return inputs.x + (0.01 if torch.compiler.is_exporting() else 0)


class Branching(nn.Module):
    def forward(self, inputs):
        return inputs.x if inputs.x.sum() > 0 else -inputs.x


@pytest.mark.parametrize(
    ("network", "message"),
    [(Different, "differs from PyTorch by 0.01"), (Branching, "Branching cannot be converted")],
)
def test_no_file_is_written_unless_it_agrees(network, message, tmp_path, onnxruntime):
    with pytest.raises(RunError, match=message):
        export_onnx(network(), example, "y", {}, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_comes_with_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match=r"onnxscript.*pip install '\.\[export\]'"):
        export_onnx(Different(), example, "y", {}, tmp_path / "model.onnx")
