"""Which of a project's keys name files, and which files a run is held to. Nothing trains."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.own_project import TABLE, table_project
from tests.support.projects import fill
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.config.identity import differences, identity
from trainshed.config.paths import local_paths, named_paths, with_project_paths
from trainshed.launchers.dry_run import code_listing, dry_run
from trainshed.launchers.ssh import Ssh
from trainshed.runs import inputs
from trainshed.runs.inputs import changes, may_have_moved, record
from trainshed.workloads.lightning.source import Inputs


@pytest.fixture(autouse=True)
def project(tmp_path):
    with table_project(tmp_path / "project") as folder:
        yield folder


def composed(*words):
    return Composer(extra=(Path("configs").absolute(),)).config([*TABLE[2:], *words])


def test_only_text_is_a_path_and_it_stays_as_written(project, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("MORE", "extra")
    monkeypatch.setenv("API_TOKEN", "hunter2-secret")
    words = [
        "+model.parts=[{root:[a,'~/b']}]",
        "+data.datadir=${oc.env:MORE}",
        "+data.tmp_dir=/tmp",
    ]
    config = composed(*words, "+data.path=s3://bucket/x", "+data.api_path=${oc.env:API_TOKEN}")
    assert named_paths(config) == {
        "data.data_dir": "./data",
        "data.sub_dir": "train",
        "data.download_dir": "downloads",
        "data.datadir": "extra",
        "model.name_or_path": "someone/bert-tiny",
        "model.parts.0.root.0": "a",
        "model.parts.0.root.1": "/home/me/b",
    }
    assert local_paths(config) == [f"{project}/data", "/home/me/b"]
    assert (config.work_dir, config.model.settings["drop_path"]) == (str(project), 0)
    assert "hunter2" not in str(config.dump())


def test_identity_holds_every_argument_but_a_plain_path(project):
    first = identity(composed("+data.encoding=utf8", "+model.fill=nan"))
    (project / "downloads").mkdir()

    def changed(*words):
        now = identity(composed("+data.encoding=utf8", "+model.fill=nan", *words))
        return [line.split()[0].rstrip(":") for line in differences(first, now)]

    assert changed("data.data_dir=/mnt/data", f"work_dir={project.parent}") == []
    words = ["++data.encoding=ascii", "data.data_dir=null", "model.name_or_path=other/bert"]
    assert set(changed(*words)) == {word.lstrip("+").partition("=")[0] for word in words}


def test_a_key_without_recorded_files_changes_only_by_a_move(project):
    fill(project, {"made/a.bin": "1", "copy/a.bin": "1", "other/a.bin": "2"})
    config = composed("+data.cache_dir=x")

    def accepts(key, *texts):
        configs = (with_project_paths(config, lambda _, __, text=text: text) for text in texts)
        return may_have_moved(key, *configs)

    assert not accepts("model.name_or_path", "someone/bert-tiny", "./made")
    assert not accepts("model.name_or_path", "/no/one", "/no/other")
    assert not accepts("data.sub_dir", "train", "val")
    assert not accepts("data.download_dir", "made", "other")
    assert accepts("data.download_dir", "made", "copy")
    assert accepts("data.download_dir", "gone", "made")
    assert accepts("data.download_dir", "made", "./again")
    assert accepts("data.cache_dir", "made", "other")


def test_of_the_projects_own_folder_only_the_data_is_recorded(project, monkeypatch):
    monkeypatch.setenv("TRAINSHED_OUTPUTS", "outputs")
    others = ["outputs/mlflow.db", "old/status.json", "old/config.yaml", "old/metrics.jsonl"]
    others += [
        "venv/pyvenv.cfg",
        "venv/x.txt",
        ".git/HEAD",
        "README.md",
        "nohup.out",
        "kaggle.json",
    ]
    fill(project, dict.fromkeys([*others, "data/books/status.json"], ""))
    digests, count = record(str(project))
    assert (list(digests), count) == (["data/books/status.json", "data/train/rows.csv"], 2)
    assert list(record(f"{project}/data/*/*.csv")[0]) == ["train/rows.csv"]


def test_a_large_folder_and_a_large_file_are_sampled(project, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_FILES", 6)
    monkeypatch.setattr(inputs, "MOST_BYTES", 100)
    images = {f"big/{kind}/{n}.jpg": "" for kind in "ab" for n in range(20)}
    fill(project, images | {"big/z.csv": "1" * 200_000, "big/b/labels.txt": "1"})
    digests, count = record(path := f"{project}/big")
    assert (len(digests), count, changes(path, digests)) == (6, 42, "")
    fill(project, {"big/z.csv": "1" * 199_999 + "2", "big/b/labels.txt": "2", "big/new.csv": ""})
    (project / "big/a/0.jpg").unlink()
    assert changes(path, digests) == "missing: a/0.jpg; changed: b/labels.txt, z.csv"


def test_the_fingerprint_is_that_of_the_content(project):
    def fingerprint(*words):
        return Inputs(composed(*words)).fingerprint

    first = fingerprint()
    shutil.copytree(project / "data", project / "copy")
    assert fingerprint("data.data_dir=copy", "data.batch_size=2") == first
    fill(project, {"data/train/rows.csv": "1,2"})
    assert fingerprint() != first


def test_a_dry_run_says_what_is_known_of_the_data_and_the_batch(project):
    plan = dry_run(composed("hardware.devices=2"))
    assert plan["data"] == {
        "loaders": "src.parts.Table",
        "work_dir": str(project),
        "data.data_dir": f"{project}/data",
        "data.sub_dir": "train (no such file here)",
        "data.download_dir": "downloads (no such file here)",
        "model.name_or_path": "someone/bert-tiny (no such file here)",
    }
    assert yaml.safe_dump(plan)

    def sizes(*words):
        plan = dry_run(composed("dry_run=true", *words))
        return plan["batch_size"], plan["micro_batch_size"]

    assert sizes("hardware.devices=2") == (8, 4)
    assert sizes("data.batch_size=auto", "hardware=cpu") == (64, 64)
    assert sizes("~data.batch_size") == (None, None)
    assert sizes("launcher=slurm", "launcher.nodes=2", "hardware=l4") == (8, 4)


def test_a_module_that_only_the_host_lacks_gets_the_key_to_install_it():
    advice = Ssh(Ssh.Config()).explain("cannot be imported: No module named 'timm.models'.")
    assert "lacks timm." in advice and "launcher.requirements" in advice


def test_the_code_goes_although_its_package_holds_the_data(project):
    fill(project, {"src/rows.csv": "", "src/helper.py": ""})
    (code,) = code_listing(composed("launcher=docker", "data.data_dir=src"))["code"][:1]
    assert {"src/parts.py", "src/helper.py", "settings.ini"} <= set(code["goes"])
    assert code["stays"]["src/rows.csv"] == "the run's data, which goes separately"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["train", *TABLE, "launcher=cluster"], "launcher=slurm launcher.nodes=N"),
        (["train", "-m", *TABLE, "launcher=cluster", "seed=1,2"], "launcher=ssh"),
        (["hardware", "--measure", *TABLE], "data.batch_size=32,64,128"),
        (["train", *TABLE, "work_dir=gone"], "work_dir=FOLDER"),
        (["train", "model=tft", "work_dir=."], "Leave it out"),
        (["preprocess", *TABLE[:3]], "add data="),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_exists(words, advice, outputs, capsys):
    assert run(words) == 2
    assert advice in capsys.readouterr().err
    assert not list(outputs.glob("*/*/*"))
