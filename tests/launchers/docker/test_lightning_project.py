"""The user's own Lightning project in a container."""

import shutil
import subprocess
from contextlib import chdir

import pytest

from tests.support.needs import require
from tests.support.own_project import HERE, assert_same_training, signal_at, table_project, train
from tests.support.projects import fill
from trainshed.cli.main import run

pytestmark = pytest.mark.service


def test_it_writes_into_its_folders_sees_no_more_and_resumes(engine, tmp_path, monkeypatch):
    require(shutil.which("bwrap"), "no bubblewrap")
    engine.sandboxed = True
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(tmp_path / "project/outputs"))
    with table_project(tmp_path / "project") as project:
        private = {".env": "x", "customers.csv": "x", "outputs/runs/other/result.json": "x"}
        fill(project, private | {"../beside.txt": "x"})
        shutil.move(project / "data", tmp_path / "store")
        folder, data = project / "outputs/runs/mine", f"data.data_dir={tmp_path}/store"
        assert train(folder, "launcher=docker", data, *signal_at(2, "SIGTERM")) == 143
        assert (project / "downloads/shift.txt").exists()
        assert (tmp_path / "store/cache.bin").exists()

        sandbox = engine.runs[0].sandbox()
        look = ["sh", "-c", 'cat "$@"; cat settings.ini', "sh", *private, "../beside.txt"]
        seen = subprocess.run([*sandbox[: sandbox.index("--") + 1], *look], capture_output=True)
        assert seen.stdout == b"0.25\n"

        with chdir(tmp_path):
            assert run(["resume", str(folder)]) == 0
        assert (folder / "train.log").read_text().count("Downloading.") == 1
        assert train(tmp_path / "reference", HERE, data) == 0
        assert_same_training(folder, tmp_path / "reference")
