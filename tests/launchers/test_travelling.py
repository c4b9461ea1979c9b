"""A list of files is not sent to another machine without them."""

import subprocess

import pytest

from trainshed.config.compose import Composer
from trainshed.errors import UserError
from trainshed.launchers import plan
from trainshed.supervisor import checks
from trainshed.worker.checks import check_request


@pytest.fixture
def check(monkeypatch):
    def in_this_process(command, input, **_):
        check_request(input)
        return subprocess.CompletedProcess(command, 0, "")

    monkeypatch.setattr(checks.subprocess, "run", in_this_process)
    return lambda *words: plan.check([Composer(trains=False).config(words)], "skip")


@pytest.mark.parametrize(
    ("data", "fix"),
    [("captions", "data.images_path=FOLDER"), ("video", "the list with data.list_path")],
)
def test_a_list_named_alone_is_refused_before_anything_is_sent(check, tmp_path, data, fix):
    (listed := tmp_path / "list.csv").touch()
    away = f"data={data}", "launcher=ssh", "launcher.host=box"
    with pytest.raises(UserError, match=fix):
        check(*away, f"data.path={listed}")
    check(*away, f"data.path={tmp_path}")
    check(f"data={data}", "launcher=local", f"data.path={listed}")
