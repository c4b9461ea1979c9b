"""Which files go to another machine or into a container, and what a dry run says of them."""

import pytest
import yaml

from tests.support.projects import committed, fill, git, names
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.errors import UserError
from trainshed.launchers.remote import snapshot
from trainshed.launchers.remote.job import SendContext

OWN = "callbacks.n._target_=mine.Notify"
TRACKED = {
    "mine.py": "",
    "lookup.csv": "a,b\n",
    ".gitignore": "private/\n*.bin\n",
    "credentials/__init__.py": "",
    "tokenizer.json": '{"unk_token": "<unk>", "vocab": {"token": 19204, "password": 9}}',
}
NEW_CODE = {
    "helper.py": "def f(api_key=None, key='val/loss'):\n    return g(token=api_key)\n",
    "lib/deep/kernel.cu": "",
    "conf/model/mine.yaml": "api_key: ${oc.env:VENDOR}\nsort_key: v2-2024\n",
    "conf/sizes.json": '{"width": 64}',
    "requirements.txt": "polars\n",
}
STAYING = {
    **dict.fromkeys(["secrets/aws.json", "secrets/aws.py", "secrets/aws.yaml", ".ssh/gpubox"], ""),
    **dict.fromkeys([".pgpass", ".pypirc", "kaggle.json", "customers.csv", "customers.json"], ""),
    **dict.fromkeys(
        ["notes.txt", "dump.parquet", "id_rsa", ".config/gh/hosts.yml", "env/a.py"], ""
    ),
    **dict.fromkeys(["env/pyvenv.cfg", "run/status.json", "run/config.yaml"], ""),
    "api_keys.yaml": "openai: Planted-1234\n",
    "my_secrets.py": 'WANDB = "Planted-1234"\n',
    "customers_dump.sql": "INSERT INTO customers VALUES ('A');\n",
    "download.py": 'DATABENTO_KEY = "Planted-1234"\n',
    "setup_env.sh": "export OPENAI_KEY=Planted-1234\n",
    "conf/experiment/notify.yaml": "callbacks: {n: {credentials: {user: Planted-1234}}}\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "CHECKOUT", None)  # as from a wheel, which is quicker to copy
    monkeypatch.setattr(snapshot, "PACKAGE", fill(tmp_path / "package", {"__init__.py": ""}))
    monkeypatch.setattr("trainshed.runs.provenance.CONF", tmp_path / "package" / "conf")
    monkeypatch.chdir(folder := committed(tmp_path / "project", TRACKED))
    return fill(folder, NEW_CODE | STAYING | {"private/model.py": "", "weights.bin": ""})


def copied(*words, context=None):
    config = Composer().config(["launcher=ssh", OWN, *words])
    return names(snapshot.freeze(config, context or SendContext()) / "own" / "0")


def test_tracked_files_and_new_source_and_config_go_and_nothing_else(project):
    said = []
    assert copied(context=SendContext(said.append)) == {*TRACKED, *NEW_CODE}
    assert "conf/experiment/notify.yaml, download.py, my_secrets.py, setup_env.sh." in said[0]
    assert "launcher.include=[FILE]" in said[0]


def test_outside_a_repository_only_source_and_config_go(project, tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "plain", NEW_CODE | STAYING))
    assert copied() == set(NEW_CODE)


def test_credentials_stay_even_if_git_tracks_them(project):
    git(project, "add", ".pgpass", ".ssh", "kaggle.json", "secrets/aws.json", "conf", "notes.txt")
    assert copied() == {*TRACKED, *NEW_CODE, "notes.txt"}


def test_a_link_does_not_carry_a_secret_out(project, tmp_path):
    fill(tmp_path, {".aws/config": "", "shared/tools.py": ""})
    (project / "aws.ini").symlink_to(tmp_path / ".aws/config")
    (project / "tools.py").symlink_to(tmp_path / "shared/tools.py")
    assert copied() == {*TRACKED, *NEW_CODE, "tools.py"}


def test_a_clone_that_lies_in_the_project_gives_only_its_source(project):
    committed(project / "vendor", {"lib.py": "", "rows.csv": ""})
    assert copied() == {*TRACKED, *NEW_CODE, "vendor/lib.py"}


def test_what_the_user_names_goes(project):
    fill(project, {"private/.env": "", "private/kaggle.json": "", "private/a.npy": ""})
    fill(project, {"big.bin": "x" * (11 << 20), "mine.py": 'TOKEN = "Planted-1234"'})
    git(project, "rm", "--cached", "--force", "mine.py")
    named = "launcher.include=[download.py,private,big.bin,'cust*.csv',.pgpass]"
    arguments = ["callbacks.n.words=notes.txt", "callbacks.n.login=kaggle.json"]
    assert copied(named, *arguments) - {*TRACKED, *NEW_CODE} == {
        *("download.py", "private/model.py", "private/a.npy", "big.bin"),
        *("customers.csv", ".pgpass", "notes.txt"),
    }
    assert "mine.py" in copied()


def test_a_name_that_cannot_be_sent_is_refused(project, tmp_path):
    with pytest.raises(UserError, match=r"nothing\.csv, which does not exist"):
        copied("launcher.include=[nothing.csv]")
    fill(tmp_path, {"far/rows.csv": ""})
    with pytest.raises(UserError, match=rf"python_path=\[{tmp_path}/far\]"):
        copied(f"launcher.include=[{tmp_path}/far/rows.csv]")
    assert copied(f"launcher.include=[{tmp_path}/far/rows.csv]", f"python_path=[{tmp_path}/far]")


def test_a_trial_that_names_another_file_gets_it_beside_the_sweeps_first_code(project):
    sweep = SendContext(sweep=str(project))
    copied(context=sweep)
    fill(project, {"helper.py": "edited = True"})
    config = Composer().config(["launcher=ssh", OWN, "callbacks.n.words=notes.txt"])
    own = snapshot.freeze(config, sweep) / "own/0"
    assert (own / "notes.txt").exists()
    assert (own / "helper.py").read_text() == NEW_CODE["helper.py"]


def test_resuming_from_another_folder_does_not_make_that_folder_code(
    project, tmp_path, monkeypatch
):
    stored = Composer().config([OWN])
    monkeypatch.chdir(fill(tmp_path / "home", {"diary.py": ""}))
    assert Composer().amend(stored, ["epochs=9"]).python_path == [str(project)]
    monkeypatch.chdir(moved := project.rename(tmp_path / "moved"))
    assert str(moved) in Composer().amend(stored, []).python_path


@pytest.mark.parametrize("words", [["launcher=docker"], ["launcher=slurm", "-m", "seed=1,2"]])
def test_a_dry_run_lists_what_goes_and_what_stays(project, outputs, monkeypatch, capsys, words):
    for module in ("cli.train", "sweeps.checks"):
        monkeypatch.setattr(f"trainshed.{module}.check", lambda *_, **__: None)
    monkeypatch.setenv("SLURM_CONF", str(project / "no cluster"))
    monkeypatch.setattr("trainshed.launchers.slurm.launcher.ask_partition", lambda _: None)
    fill(project, {f"scans/{number}.png": "" for number in range(30)})
    assert run(["train", *words, OWN, "dry_run=true"]) == 0
    [code] = yaml.safe_load(shown := capsys.readouterr().out)["code"]
    assert (code["folder"], set(code["goes"])) == (str(project), {*TRACKED, *NEW_CODE})
    assert set(code["stays"]) == {name for name in STAYING if name[:4] not in ("env/", "run/")} | {
        *("env/", "private/", "weights.bin", "scans/ (30 files)", "run/ (2 files)")
    }
    assert code["stays"]["download.py"] == "holds a secret"
    assert "Planted" not in shown and not outputs.exists()
