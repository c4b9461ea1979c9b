import shutil
import subprocess

import pytest

from tests.support.mlflow import mirrored, steps
from tests.support.needs import require
from tests.support.training import (
    NO_MLFLOW,
    TOY,
    assert_same_run,
    callback,
    checkpoint,
    command,
    status,
    toy,
)
from trainshed.cli.main import run

pytestmark = pytest.mark.service


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    mounted = shutil.which("mount") and subprocess.run(mount, check=False).returncode == 0
    require(mounted, "mounting a tmpfs needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_fails_clearly_and_the_run_resumes(small_disk, tmp_path):
    folder, filler = small_disk / "run", small_disk / "filler"
    words = ["train", *TOY, NO_MLFLOW, "epochs=3", f"run_dir={folder}"]

    code, output = command(*words, *callback("FillDisk", step=15, file=filler))

    assert code == 1
    assert "The disk is full" in output
    assert "Traceback" not in output
    assert (status(folder)["state"], checkpoint(folder)["trainshed"]["step"]) == ("failed", 10)

    fill(small_disk / "more")
    code, output = command(*words)
    assert (code, "The disk is full" in output) == (1, True)

    filler.unlink()
    assert toy(folder) == 0
    toy(tmp_path / "reference")
    assert_same_run(folder, tmp_path / "reference")


def test_a_full_mlflow_store_costs_the_run_nothing(small_disk, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{small_disk}/mlflow.db")
    assert run(["sync"]) == 0
    fill(filler := small_disk / "filler")
    assert toy(tmp_path / "run", "mlflow.enabled=true") == 0
    assert "does not have all of this run" in capsys.readouterr().out
    filler.unlink()
    assert run(["sync", str(tmp_path / "run")]) == 0
    assert [(r.info.status, steps(r, "val/loss")) for r in mirrored()] == [
        ("FINISHED", [10, 20, 30])
    ]


def fill(file):
    subprocess.run(["dd", "if=/dev/zero", f"of={file}"], capture_output=True, check=False)
