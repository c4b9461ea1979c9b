import shutil
import subprocess

import pytest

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

    subprocess.run(["dd", "if=/dev/zero", f"of={filler}2"], capture_output=True, check=False)
    code, output = command(*words)
    assert (code, "The disk is full" in output) == (1, True)

    filler.unlink()
    assert toy(folder) == 0
    toy(tmp_path / "reference")
    assert_same_run(folder, tmp_path / "reference")
