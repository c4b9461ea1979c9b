"""An installed trainshed trains outside the checkout. The dependencies are this environment's."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.training import ROOT

pytestmark = pytest.mark.service


def wheel(folder):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)  # the wheel is made from the sdist
    return str(next(folder.glob("*.whl")))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_trains_elsewhere(tmp_path, source):
    venv.create(env := tmp_path / "env")
    packages = next(env.glob("lib/*/site-packages"))
    # A folder named in a .pth file has its own .pth files ignored, so the checkout is not seen.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    subprocess.run([env / "bin/python", "-m", "pip", *install, source(tmp_path)], check=True)
    (work := tmp_path / "work").mkdir()

    where = [env / "bin/python", "-c", "from trainshed.config.catalog import CONF; print(CONF)"]
    assert Path(subprocess.check_output(where, cwd=work, text=True)).is_relative_to(packages)
    words = ["train", "model=tft", "hardware=l4", "max_steps=2", "run_dir=run"]
    subprocess.run([env / "bin/trainshed", *words], cwd=work, check=True)

    status = json.loads((work / "run/status.json").read_text())
    assert status["state"] == "finished"
    assert status["mlflow_run_id"]
