"""A run records the user's repository beside ours, and no secret in either."""

import json
import sys

import pytest

from tests.support.projects import committed, fill, git
from tests.support.training import NO_MLFLOW, ROOT, attempts, toy
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import new_attempt
from trainshed.tracking.tags import run_tags

FEATURES = "def gap(bars):\n    return bars['open'] - bars['close']\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {"features.py": FEATURES, "old.py": "x = 1\n", "rows.csv": "a\n"}
    monkeypatch.chdir(folder := committed(tmp_path / "project", files))
    return folder


def recorded():
    return json.loads(new_attempt({}).model_dump_json())["code"]


def test_a_run_records_both_repositories_also_when_resumed_from_a_third(
    project, tmp_path, monkeypatch, undrawn
):
    fill(project, {"features.py": FEATURES.replace("-", "/")})
    folder = tmp_path / "run"
    assert toy(folder, "epochs=1") == 0
    monkeypatch.chdir(committed(tmp_path / "unrelated", {"other.py": ""}))
    assert run(["resume", str(folder), "epochs=2", NO_MLFLOW]) == 0

    theirs, ours = git(project, "rev-parse", "HEAD"), git(ROOT, "rev-parse", "HEAD")
    assert len(attempts(folder)) == 2
    for attempt in attempts(folder):
        assert (attempt["code"]["commit"], attempt["code"]["changed"]) == (theirs, ["features.py"])
        assert "+    return bars['open'] / bars['close']" in attempt["code"]["diff"]
        assert [code["repository"] for code in attempt["other_code"]] == [str(ROOT)]
    assert f"{theirs} of project, with uncommitted changes" in (folder / "report.html").read_text()
    stored = RunDir(folder)
    tags = run_tags(stored.config(), stored.status(), stored.provenance(), None)
    assert (tags["mlflow.source.git.commit"], tags["uncommitted_changes"]) == (theirs, "true")
    assert tags[f"commit.{ROOT.name}"] == ours


def test_a_clean_repository_has_no_changes_though_it_holds_data_and_runs(project, monkeypatch):
    monkeypatch.setenv("TRAINSHED_OUTPUTS", "outputs")
    fill(project, {"outputs/code/a/b.py": "x", "one/status.json": "", "one/config.yaml": "a: 1"})
    fill(project, {"customers.csv": "name\n"})
    code = recorded()
    assert (code["commit"], code["changed"]) == (git(project, "rev-parse", "HEAD"), [])


def test_the_diff_rebuilds_edited_staged_deleted_and_new_source(project, tmp_path):
    files = {
        "features.py": FEATURES + "fetch(api_key=api_key, key='close', token=self.token)\n",
        "staged.py": "y = 2\n",
        "lib/a new one.py": "z = 'no line end'",
        "lib/__init__.py": "",
        "conf/mine.yaml": "lr: 0.1\ntoken: ${oc.env:HF_TOKEN}\n",
    }
    git(fill(project, files), "add", "staged.py")
    (project / "old.py").unlink()
    git(project, "config", "diff.noprefix", "true")
    git(tmp_path, "clone", project, copy := tmp_path / "copy")
    git(copy, "apply", input=recorded()["diff"])
    assert {name: (copy / name).read_text() for name in files} == files
    assert not (copy / "old.py").exists()


FAR = "".join(f"  line{number}: 1\n" for number in range(9))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'WANDB_KEY = "{}"'),
        ("a.py", 'db_pass: str = (\n    "{}"\n)'),
        ("a.py", 'os.environ["VENDOR_KEY"] = "{}"'),
        ("a.py", 'x = os.getenv("VENDOR_KEY", "{}")'),
        ("a.py", 'def f(a, pwd="{}"): ...'),
        ("a.py", 'SECRETS = {{"vendor": "{}"}}'),
        ("a.py", 'get(url, auth=("me", "{}"))'),
        ("a.py", 'server.login("me", "{}")'),
        ("a.py", 'connect("host=db password={} user=me")'),
        ("a.py", 'get(url, headers={{"Cookie": "session={}"}})'),
        ("a.py", 'post("https://api.telegram.org/bot123:{}/sendMessage")'),
        ("a.py", "# the password: {}"),
        ("a.py", 'def broken(:\n    passphrase = "{}"'),
        ("a.py", 'Client("{}9f8a7b6c5d4e3f2a1b0c")'),
        ("a.py", 'PEM = """-----BEGIN RSA PRIVATE KEY-----\n{}abcdefgh\n"""'),
        ("a.yaml", f"secrets:\n{FAR}  vendor: {{}}"),
        ("a.yaml", "passphrase: |\n  open {} now"),
        ("a.toml", f'[credentials]\n{FAR.replace(":", " =")}vendor = "{{}}"'),
        ("config.json", '{{"databento_key":\n"{}"}}'),
        ("a.sh", "export DB_PASS={}"),
        ("README.md", "Run it with --password {}"),
        (".pgpass", "db:5432:*:me:{}"),
        ("kaggle.json", '{{"k": "{}"}}'),
        ("secrets/vendor.yaml", "id: {}"),
        ("secrets.py", 'VENDOR = "{}"'),
        ("customers.csv", "name\n{}"),
        ("notes.ipynb", '{{"outputs": "{}"}}'),
    ],
)
def test_no_secret_reaches_the_diff_be_it_removed_or_added(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr("trainshed.runs.provenance.CONF", tmp_path / "no checkout" / "conf")
    monkeypatch.chdir(project := committed(tmp_path / "p", {name: text.format("Planted-0ld")}))
    fill(project, dict.fromkeys([name, f"new/{name}"], text.format("Planted-n3w")))
    code = recorded()
    assert "Planted" not in json.dumps(code)
    assert name in code["changed"]


def test_a_short_password_is_blanked_where_it_is_assigned(project):
    fill(project, {"features.py": 'db(password="abc")\nPIN = 4711\nwidth = 4711\n'})
    assert '+db(password="***")\n+PIN = ***\n+width = 4711\n' in recorded()["diff"]


def test_a_value_that_the_config_refers_to_is_blanked_wherever_it_stands(project, monkeypatch):
    monkeypatch.setenv("VENDOR", "planted words")
    Composer().config(["callbacks.n._target_=m.N", "callbacks.n.x=${oc.env:VENDOR}"])
    fill(project, {"features.py": 'Client("planted words")\n'})
    assert '+Client("***")' in recorded()["diff"]


def test_a_repository_without_a_commit(tmp_path, monkeypatch):
    git(fill(tmp_path, {"a.py": "x = 1\n", "b.py": "y = 2\n"}), "init")
    git(tmp_path, "add", "a.py")
    monkeypatch.chdir(tmp_path)
    code = recorded()
    assert (code["commit"], sorted(code["changed"])) == (None, ["a.py", "b.py"])


def test_the_repository_of_an_importable_class_is_recorded(project, tmp_path, monkeypatch):
    library = committed(tmp_path / "library", {"src/their_library/__init__.py": "1 / 0"})
    monkeypatch.setattr(sys, "path", [*sys.path, str(library / "src")])
    attempt = new_attempt({}, Composer().config(["callbacks.n._target_=their_library.N"]))
    found = [code.repository for code in attempt.all_code]
    assert found == [str(project), str(library), str(ROOT)]
