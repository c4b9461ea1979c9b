"""The user's own Lightning project on real hosts, and under a real Slurm."""

import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from tests.support.own_project import (
    HERE,
    ROWS,
    assert_same_training,
    signal_at,
    table_project,
    train,
)
from tests.support.projects import fill, names
from tests.support.training import attempts, result, status
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.config.paths import named_paths
from trainshed.launchers.remote.job import SendContext
from trainshed.launchers.remote.project import send_project
from trainshed.launchers.remote.site import Site
from trainshed.launchers.ssh import Ssh
from trainshed.runs.directory import RunDir
from trainshed.runs.inputs import record

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("quick_check")]


@pytest.fixture(autouse=True)
def project(tmp_path):
    with table_project(tmp_path / "a project") as folder:
        yield folder


def test_a_killed_run_resumes_over_ssh_from_another_folder(sshd, project, tmp_path, capsys):
    assert train(tmp_path / "first", HERE, "epochs=1", "seed=1") == 0
    start = f"init_from={tmp_path}/first/checkpoints/best.ckpt"
    assert train(tmp_path / "reference", HERE, start) == 0
    shutil.rmtree(project / "downloads")
    folder = tmp_path / "run"
    capsys.readouterr()

    assert train(folder, *sshd.words(), start, *signal_at(5, "SIGKILL")) == 1
    assert status(folder)["checkpoint_step"] == 3
    with chdir(tmp_path):
        assert run(["resume", "run"]) == 0

    assert_same_training(folder, tmp_path / "reference")
    said = capsys.readouterr().out
    assert (said.count("Downloading."), said.count("Sending the files")) == (1, 1)
    assert re.search(rf"{sshd.a.home}/.*/src/parts.py has 'someone/bert-tiny' and 0\.", said)
    assert not (project / "downloads").exists()
    stored = RunDir(folder).config()
    assert (stored.work_dir, stored.batch_size) == (str(project), "auto")


def test_the_host_gets_the_named_files_where_the_code_expects_them(
    sshd, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRAINSHED_OUTPUTS", "outputs")
    secrets = {".env": "", "passwords.txt": "", "fetch.py": "API_KEY = 'x8Kq2Lm9Zp4Rt7Vw'"}
    fill(project, secrets | {"outputs/old.csv": "", "venv/pyvenv.cfg": "", "notes.txt": ""})
    fill(tmp_path, {"more/a.csv": "1", "more/b.txt": "2"})
    (project / "empty").mkdir()
    keys = ["+data.root=.", "+data.empty_dir=empty", "+data.more_path='../more/*.csv'"]
    keys += [f"+data.new_dir='{project}/new'", "+data.own_dir=/no/such"]
    config = Composer(extra=(project / "configs",)).config(["model=line", "data=rows", *keys])
    settings = Ssh.Config(ssh_config=str(sshd.config), python="sh")

    def send():
        site = Site.prepare(settings.reach("a"), settings, config, SendContext())
        return send_project(site, config, SendContext())

    there = Path((sent := send()).work_dir)
    code = {"src/__init__.py", "src/parts.py", "configs/data/rows.yaml", "configs/model/line.yaml"}
    data = {"settings.ini", "notes.txt", "data/train/rows.csv", ".trainshed-sent"}
    assert names(there) == code | data
    assert (there / "empty").is_dir()
    paths = named_paths(sent)
    assert names(Path(paths.pop("data.more_path")).parent) == {"a.csv"}
    moved = {"data.new_dir": f"{there}/new"}
    assert paths.items() <= (named_paths(config) | moved).items()

    fill(there, {"data/downloaded.bin": ""})  # no other machine has it, so no run is held to it
    assert record(f"{there}/data") == record(f"{project}/data")
    fill(project, {"src/parts.py": "# edited"})
    assert (send().work_dir, (there / "src/parts.py").read_text()) == (str(there), "# edited")
    fill(project, {"data/train/rows.csv": "1,2"})
    assert (Path(send().work_dir) / "data/train/rows.csv").read_text() == "1,2"
    assert (there / "data/train/rows.csv").read_text() != "1,2"


def test_two_slurm_nodes_validate_each_sample_once(slurm, tmp_path):
    folder = tmp_path / "run"
    nodes = ["launcher=slurm", "launcher.nodes=2", "launcher.partition=both", "hardware.threads=1"]
    assert train(folder, *nodes) == 0
    log = (folder / "train.log").read_text()
    assert len(re.findall(r"/code/\w+/own/\d/src/parts.py has", log)) == 2
    assert result(folder)["metrics"]["val/count"] == ROWS
    assert result(folder)["training"]["steps"] == 4  # each node has 6 rows, in batches of 4
    assert attempts(folder)[-1]["hardware"]["batch_size"] == 8
