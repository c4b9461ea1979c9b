"""Plant marked secrets everywhere that users keep them, and search every byte that is written."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest
import yaml

import trainshed
from tests.support.panels import hours, random_bars
from tests.support.projects import committed, fill, names
from tests.support.training import TINY, command, status
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.config.overrides import write
from trainshed.errors import UserError
from trainshed.launchers.remote.job import SendContext
from trainshed.launchers.remote.snapshot import freeze

MARK = "Zq7" + "Planted"  # in pieces, since this file is uploaded and diffed too
ENVIRONMENT = {"OPENAI_KEY": f"{MARK}-openai", "LAB": f"{MARK} lab", "DESK": f"{MARK}-desk"}
LITERALS = {
    **{key: f"{MARK}-{key}" for key in ("wandb_key", "key", "pwd", "db_pass", "passphrase")},
    "secrets": {"vendor": f"{MARK}-section"},
    "credentials": {"user": f"{MARK}-user"},
    "headers": {"Cookie": f"theme=dark; session={MARK}-cookie"},
    "dsn": f"host=db password={MARK}-dsn user=me",
    "url": f"https://api.telegram.org/bot123456:{MARK}-bot/sendMessage",
}
ARRIVING = LITERALS | {
    "openai": ENVIRONMENT["OPENAI_KEY"],
    "greeting": f"Hello {ENVIRONMENT['LAB']}!",
    "databento_key": f"{MARK}-yaml",
}
CODE = """
import hashlib, json, logging
import polars as pl
from lightning.pytorch import Callback


class Notify(Callback):
    '''As careless as can be: it prints all that it gets, whole and in parts.'''

    def __init__(self, fails=False, **settings):
        self.fails, self.settings = fails, settings

    def on_train_start(self, trainer, task):
        text = json.dumps(self.settings, sort_keys=True)
        logging.getLogger("trainshed.mine").warning("%s", text)
        for part in (text, *self.settings["dsn"].split(), self.settings["greeting"][6:-1]):
            logging.getLogger("trainshed.mine").info("got %r", part)
        logging.getLogger("trainshed.mine").info("digest %s", digest(self.settings))

    def on_train_batch_end(self, *_):
        if self.fails:
            raise RuntimeError(f"The server refused {self.settings}")


def digest(settings):
    return int(hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8], 16)


def spread(bars, desk, databento_key):
    assert desk.endswith("-desk/eu") and "{" not in desk + databento_key
    return pl.col("high") / pl.col("low")
"""
FILES = ["secrets/aws.json", ".ssh/gpubox", ".pgpass", ".pypirc", "kaggle.json", "customers.csv"]
WORDS = [
    *("--config-dir", "conf", "experiment=notify", *TINY, "max_steps=2", "model.width=8"),
    *(f"callbacks.n.{key}={write(value)}" for key, value in LITERALS.items()),
    "callbacks.n.openai=${oc.env:OPENAI_KEY}",
    "callbacks.n.greeting='Hello ${oc.env:LAB}!'",
    "data.features=[{_target_:careless.spread,desk:'${oc.env:DESK}/eu',"
    f"databento_key:{MARK}-feature}}]",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    before = os.environ.copy()
    folder = committed(tmp_path / "project", {"careless.py": CODE, "fetch.py": "", ".env": ""})
    experiment = {"callbacks": {"n": {"_target_": "careless.Notify"}}}
    experiment["callbacks"]["n"]["databento_key"] = ARRIVING["databento_key"]
    fill(folder, {"conf/experiment/notify.yaml": "# @package _global_\n" + yaml.dump(experiment)})
    fill(folder, {name: json.dumps({"id": MARK}) for name in (*FILES, ".env")})
    fill(folder, {"fetch.py": "edited = True\n", "scratch.py": f'API_KEY = "{MARK}-source"\n'})
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    os.environ.update(ENVIRONMENT)
    yield folder
    sys.modules.pop("careless", None)
    for name in os.environ.keys() - before.keys():
        if name in ENVIRONMENT or name.startswith(("TRAINSHED_SECRET", "TRAINSHED_REF")):
            del os.environ[name]


def contents(name, content):
    """A file's bytes, and what its compression would hide."""
    yield content
    if name.endswith(".parquet"):
        yield str(pl.read_parquet(io.BytesIO(content)).to_dict(as_series=False)).encode()
    elif zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from map(archive.read, archive.namelist())


def leaks(*folders):
    mark, paths = MARK.lower().encode(), [p for folder in folders for p in folder.rglob("*")]
    found = [str(path) for path in paths if mark in os.fsencode(path).lower()]
    for path in filter(Path.is_file, paths):
        found += [str(path) for c in contents(path.name, path.read_bytes()) if mark in c.lower()]
    return found


def arrived(folder):
    exec(CODE, module := {})
    return f"digest {module['digest'](ARRIVING)}" in (folder / "train.log").read_text()


def test_the_search_finds_what_is_planted(project, tmp_path):
    (planted := tmp_path / "planted").mkdir()
    pl.DataFrame({"a": [MARK * 99]}).write_parquet(planted / "a.parquet", statistics=False)
    with zipfile.ZipFile(planted / "a.ckpt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.pkl", MARK * 99)
    assert {Path(path).name for path in leaks(planted)} == {"a.parquet", "a.ckpt"}
    assert {str(project / name) for name in FILES} <= set(leaks(project))


def test_a_run_that_fails_and_resumes_its_model_and_mlflow_hold_none(project, outputs, monkeypatch):
    folder = outputs / "runs" / "one"
    failed = command("train", *WORDS, f"run_dir={folder}", "callbacks.n.fails=true", cwd=project)
    assert failed[0] == 1 and "The server refused" in status(folder)["error"], failed[1]
    assert leaks(outputs) == []
    again = command("train", *WORDS, f"run_dir={folder}", cwd=project)
    assert again[0] == 0, again[1]

    assert arrived(folder)
    assert {"mlflow.db", "runs/one/report.html", "runs/one/model/model.json"} <= names(outputs)
    assert "edited = True" in (folder / "provenance.json").read_text()
    assert leaks(outputs) == []
    assert MARK not in failed[1] + again[1]

    with pytest.raises(UserError, match="Set TRAINSHED_SECRET_DATA_FEATURES_0_DATABENTO_KEY"):
        trainshed.load(folder)
    monkeypatch.setenv("TRAINSHED_SECRET_DATA_FEATURES_0_DATABENTO_KEY", "a new one")
    bars = random_bars(hours(600, first=0, every="1d"), "SP500")
    assert len(trainshed.load(folder).predict(bars))


def test_a_sweep_its_review_and_its_printed_command_hold_none(project, outputs, capfd, undrawn):
    swept = f"callbacks.n.credentials.user={MARK}-other,{MARK}-user"
    here = ["launcher.in_process=true", "mlflow.enabled=false", f"run_dir={outputs}/sweep"]
    assert run(["train", "-m", *WORDS, *here, swept]) == 0
    assert run(["compare", str(outputs / "sweep")]) == 0

    trials = sorted(path.parent for path in outputs.glob("sweep/*/result.json"))
    assert [arrived(trial) for trial in trials] == [False, True]
    assert {"agenda.json", "leaderboard.csv", "report.html"} <= names(outputs / "sweep")
    assert leaks(outputs) == []
    shown = "".join(capfd.readouterr())
    assert MARK not in shown and "oc.env:OPENAI_KEY" in shown


def test_the_copy_of_the_code_holds_none(project, outputs):
    said = []
    copy = freeze(Composer(extra=(project / "conf",)).config(WORDS[2:]), SendContext(said.append))
    assert names(copy / "own") == {"1/careless.py", "1/fetch.py"}
    assert leaks(outputs) == [] and MARK not in str(said)


@pytest.mark.service
def test_a_sweep_over_ssh_leaves_none_on_the_host_or_in_mlflow(project, outputs, sshd, quick_check):
    words = [*WORDS, *sshd.words(), f"run_dir={outputs}/sweep", "seed=1,2"]
    code, shown = command("train", "-m", *words, cwd=project)
    assert code == 0, shown

    assert [arrived(folder) for folder in sshd.a.runs()] == [True, True]
    assert list(sshd.a.home.rglob("careless.py")) and (outputs / "mlflow.db").exists()
    attempt = json.loads((sshd.a.runs()[0] / "provenance.json").read_text())["attempts"][0]
    assert attempt["code"]["repository"] == str(project)
    assert leaks(outputs, sshd.a.home) == [] and MARK not in shown
