import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.docker_engine import serving
from tests.support.needs import require


@pytest.fixture(autouse=True)
def socket(monkeypatch):
    """Where the client looks for an engine. No test reaches the machine's own."""
    with tempfile.TemporaryDirectory() as folder:  # the path of a socket must be short
        path = Path(folder, "engine.sock")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        for name in ("CONTEXT", "TLS", "TLS_VERIFY", "CERT_PATH", "API_VERSION"):
            monkeypatch.delenv(f"DOCKER_{name}", raising=False)
        yield path


@pytest.fixture
def client():
    require(shutil.which("docker"), "no docker client")


@pytest.fixture
def engine(client, socket):
    with serving(socket) as engine:
        yield engine


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"
