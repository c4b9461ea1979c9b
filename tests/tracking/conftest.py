import shutil

import pytest

from tests.support.mlflow import Server
from trainshed.tracking.client import ensure_store


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{file}")
        ensure_store()
    return file


@pytest.fixture
def folder(outputs, empty_store):
    outputs.mkdir()
    shutil.copy(empty_store, outputs)
    return outputs / "runs" / "run"


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = Server(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def quick_sweeps(monkeypatch, undrawn):
    """Without the process that checks the trials first, which takes longer than they do."""
    monkeypatch.setattr("trainshed.sweeps.checks.check", lambda *_: None)
