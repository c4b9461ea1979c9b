"""The model folder: what it holds, what it may name, and how a run leads to it."""

import hashlib
import io
import json
import os
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import pytest
import torch

import trainshed
from tests.support import trained
from tests.support.panels import hours, random_bars
from tests.support.trained import assert_reproduces, finished
from trainshed.errors import UserError
from trainshed.runs import model_folder
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import Manifest, write_folder

BARS = random_bars(hours(120))
SECRET = 'open "sesame" 123'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("plain"), BARS, "model=mamba2")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved")


def edit(file, change):
    change(values := json.loads(file.read_text()))
    file.write_text(json.dumps(values))


def test_the_folder_works_alone_and_holds_no_path(original, tmp_path):
    alone = shutil.copytree(original / "model", tmp_path / "alone")
    assert sorted(path.suffix for path in alone.iterdir()) == [".json", ".pt"]
    assert not any(os.fsencode(original.parent) in path.read_bytes() for path in alone.iterdir())
    assert_reproduces(original, trainshed.load(alone).predict(BARS))


def test_a_config_from_another_release_does_not_matter(run):
    (run / "config.yaml").write_text("a_new_key: 1")
    assert_reproduces(run, trainshed.load(run).predict(BARS))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": "stopped"}, r"(?s)has not finished .*trainshed resume .*moved/model"),
        ({"state": "running"}, "state: lost"),
        ({"model": None}, "only prepared data"),
    ],
)
def test_only_a_finished_run_has_a_model(run, change, message):
    edit(run / "status.json", lambda values: values.update(change))
    with pytest.raises(UserError, match=message):
        trainshed.load(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=2, files=3), "format 2. Upgrade"),
        (lambda m: m.pop("loader"), "loader"),
        (lambda m: m["details"].pop("sizes"), "sizes"),
        (lambda m: m["files"].update({"weights.pt": "../config.yaml"}), "files"),
        (lambda m: m.update(loader="trainshed.workloads.newer.Model"), "Upgrade"),
        (lambda m: m.update(loader="trainshed.market.panel.Panel"), "no SavedModel"),
        (lambda m: m["details"].update(network="trainshed.market.panel.Panel"), "no Forecaster"),
        (lambda m: m["details"].update(source="trainshed.market.panel.Panel"), "no Restorable"),
        (lambda m: m["details"]["settings"].update(width=16), "no longer fit"),
    ],
)
def test_a_wrong_manifest_is_refused(run, change, message):
    edit(run / "model" / "model.json", change)
    with pytest.raises(UserError, match=message):
        trainshed.load(run / "model")


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(loader="stranger.Model"),
        lambda m: m["details"].update(network="stranger.Network"),
        lambda m: m["details"].update(source="stranger.Source"),
        lambda m: m["details"]["preprocessing"]["config"].update(
            features=[{"_target_": "stranger.feature"}]
        ),
    ],
)
def test_other_code_is_not_imported_unasked(run, tmp_path, monkeypatch, change):
    (tmp_path / "stranger.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    edit(run / "model" / "model.json", change)
    with pytest.raises(UserError, match=r"runs stranger\..*--python-path"):
        trainshed.load(run / "model")
    assert "stranger" not in sys.modules


def test_damaged_weights_and_pickled_objects_are_refused(run):
    (file,) = (run / "model").glob("*.pt")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        trainshed.load(run)

    torch.save({"weight": Fraction(1, 2)}, pickled := io.BytesIO())
    name = f"weights-{hashlib.sha256(pickled.getvalue()).hexdigest()[:16]}.pt"
    file.with_name(name).write_bytes(pickled.getvalue())
    edit(run / "model" / "model.json", lambda m: m["files"].update({"weights.pt": name}))
    with pytest.raises(UserError, match="not plain tensors"):
        trainshed.load(run)


def test_an_interrupted_save_leaves_the_earlier_model(run, monkeypatch):
    def save(content):
        nothing = {"inputs": [], "outputs": [], "options": {}, "details": {}}
        write_folder(RunDir(run), dict, {"weights.pt": content}, **nothing)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model_folder, "write_json", interrupt)
        save(b"second")
    assert_reproduces(run, trainshed.load(run).predict(BARS))
    save(b"third")
    assert Manifest.read(run / "model").content(run / "model", "weights.pt") == b"third"
    assert len(list((run / "model").iterdir())) == 2


def test_own_code_is_found_again_and_its_secret_is_not_stored(tmp_path, monkeypatch, caplog):
    def as_in_a_new_process():
        monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(code)])
        sys.modules.pop("mine", None)

    (code := tmp_path / "code").mkdir()
    (code / "mine.py").write_text(Path(trained.__file__).read_text())
    monkeypatch.setenv("VENDOR_TOKEN", SECRET)
    as_in_a_new_process()
    features = "data.features=[{_target_:mine.keyed,api_key:${oc.env:VENDOR_TOKEN}}]"
    run = finished(tmp_path, BARS, "model._target_=mine.Linear", features, python_path=[str(code)])
    text = (run / "model" / "model.json").read_text()
    assert "sesame" not in text and str(code) not in text
    assert json.loads(text)["details"]["settings"]["bias"] is True

    as_in_a_new_process()
    assert_reproduces(run, trainshed.load(run).predict(BARS))
    as_in_a_new_process()
    with pytest.raises(UserError, match=r"imported.*Name the folder"):
        trainshed.load(run / "model", python_path=[])
    assert_reproduces(run, trainshed.load(run / "model", python_path=[code]).predict(BARS))
    assert "has changed" not in caplog.text

    (code / "mine.py").write_text((code / "mine.py").read_text() + "\n")
    trainshed.load(run)
    assert "mine.Linear has changed since training" in caplog.text
    monkeypatch.delenv("VENDOR_TOKEN")
    with pytest.raises(UserError, match="Set VENDOR_TOKEN"):
        trainshed.load(run)
    as_in_a_new_process()
