import json

import pytest

from tests.sweeps.quick import HOLD
from trainshed.worker.checks import check_request


@pytest.fixture
def checked_here(monkeypatch):
    """The same checks, without a process that imports torch again."""

    def check(configs, data, before):
        request = {"configs": [config.dump() for config in configs], "data": data}
        check_request(json.dumps(request | {"before": before and before.model_dump()}))

    monkeypatch.setattr("trainshed.sweeps.checks.check", check)


@pytest.fixture
def hold(tmp_path, monkeypatch):
    monkeypatch.setenv(HOLD, str(file := tmp_path / "hold"))
    return file
