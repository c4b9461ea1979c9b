import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.releases.cases import RELEASES
from tests.support.needs import require
from tests.support.panels import two_symbols
from tests.support.training import ROOT, without_charts
from tests.support.transactions import random_transactions

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A release's project, made once by that release's own code from git's history."""
    projects = {}

    def project_of(commit):
        if commit not in projects:
            projects[commit] = None  # after a failure, the other tests do not try again
            projects[commit] = _make(commit, tmp_path_factory.mktemp(commit))
        assert projects[commit], f"{commit} could not make its project"
        return projects[commit]

    return project_of


def _make(commit, folder):
    code, project = folder / "code", shutil.copytree(HERE / "project", folder / "project")
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    require(not archive.returncode, f"git's history lacks {commit}: git fetch --unshallow")
    code.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    two_symbols(150).write_csv(project / "bars.csv")
    random_transactions().write_parquet(project / "transactions.parquet")
    (project / "predicted").mkdir()
    env = os.environ | {"PYTHONPATH": f"{code / 'src'}:{ROOT}", "TRAINSHED_OUTPUTS": "outputs"}
    command = [sys.executable, HERE / "make.py", commit, code]
    subprocess.run(command, cwd=project, env=env, check=True)
    return project


@pytest.fixture(params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture
def project(made, commit, outputs, monkeypatch):
    """The project where it was made. Tests share it, so each run is continued by one test only."""
    folder = made(commit)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TRAINSHED_OUTPUTS", str(folder / "outputs"))
    with without_charts():
        yield folder
