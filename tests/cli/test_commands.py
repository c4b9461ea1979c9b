import re
import subprocess
import sys
from importlib import metadata

import pytest
import yaml

from tests.support.sweep_runs import swept, written
from tests.support.training import ROOT, TINY, result, toy
from trainshed.cli.main import run
from trainshed.config.catalog import GROUPS, choices
from trainshed.runs.outputs import known_runs
from trainshed.runs.sweep_record import read_record, write_record

HEAVY = {"torch", "lightning", "mlflow", "polars", "matplotlib"}
SPY = """
import sys
from trainshed.cli.main import run
code = run(sys.argv[1:])
print("loaded:", *sys.modules)
sys.exit(code)
"""


@pytest.mark.parametrize(
    "words", ["--help", "train --help", "hardware", "runs", "train dry_run=true"]
)
def test_light_commands_load_nothing_heavy(tmp_path, words):
    toy(tmp_path / "run", "max_steps=1")
    output = subprocess.check_output([sys.executable, "-c", SPY, *words.split()], text=True)
    assert HEAVY & {*output.partition("loaded:")[2].split()} == set()
    assert "trainshed.cli.main" in output


def test_help_lists_every_choice_and_the_chosen_models_keys(capsys):
    assert run(["train", "model=cfc", "lr=0.5", "--help"]) == 0
    page = capsys.readouterr().out
    assert [n for group in GROUPS for n in choices(group) if f" {group}={n} " not in page] == []
    assert all(word in page for word in ("* model=cfc", "lr=0.5", "data.path=", "model.dropout="))


def test_a_dry_run_prints_yaml_alone_and_creates_nothing(tmp_path):
    words = ["model=tft", "hardware=l4", "hardware.devices=2", "dry_run=true"]
    command = [sys.executable, ROOT / "train.py", *words]
    env = {"CUDA_VISIBLE_DEVICES": ""}
    plan = yaml.safe_load(subprocess.check_output(command, cwd=tmp_path, env=env))
    keys = ("launcher", "hardware", "batch_size", "micro_batch_size", "precision")
    assert [plan[key] for key in keys] == ["local", "l4", 256, 128, "32-true"]
    assert plan["env"]["NCCL_IB_DISABLE"] == "1"
    assert "torch.distributed.run" in plan["commands"][0]
    assert list(tmp_path.iterdir()) == []


def test_cfg_prints_the_config(capsys):
    words = ["train", "data.context=${model.width}", "--cfg", "job", "-p", "data"]
    run(words)
    assert yaml.safe_load(capsys.readouterr().out)["context"] == "${model.width}"
    run([*words, "--resolve"])
    assert yaml.safe_load(capsys.readouterr().out)["context"] == 32


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--epochs", "3"], "such as epochs=..."),
        ([f"data.path={ROOT}/cnof/bars.csv"], "Did you mean conf?"),
        (["model.heads=5"], "heads"),
        (["model.heads=5", "dry_run=true"], "heads"),
        (["data.context=4000", "debug=fast"], "needs 4005 rows"),
        (["data.split=[2018-12-27,2018-12-28]", "debug=fast"], "it needs 5 rows"),
        (["hardware=h100", "hardware.strict=true"], "this machine has"),
    ],
)
def test_mistakes_exit_2_and_leave_no_run(capfd, words, message):
    assert run(["train", *words]) == 2
    output = capfd.readouterr()
    assert message in output.err
    assert "Traceback" not in output.out + output.err
    assert known_runs() == []


def test_preprocess_fills_the_cache_that_training_uses(outputs):
    assert run(["preprocess", *TINY]) == 0
    cached = {path: path.stat().st_mtime_ns for path in (outputs / "cache").rglob("*.npy")}
    assert result(known_runs()[0].path)["data"]["series"] == 2
    assert run(["train", "debug=fast", *TINY]) == 0
    assert cached
    assert cached == {path: path.stat().st_mtime_ns for path in cached}


def test_a_users_file_does_not_hide_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "random.py").write_text("raise SystemExit('the wrong random')")
    assert run(["preprocess"]) == 0


def test_the_version_and_a_missing_verb(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out == f"trainshed {metadata.version('trainshed')}\n"
    assert run(["model=cfc", "epochs=3"]) == 2
    assert "trainshed train model=cfc epochs=3" in capsys.readouterr().err


def test_a_sweep_in_place_of_a_run_names_its_winner(outputs, capsys):
    written(outputs / "sweeps/first/a")
    sweep = swept(outputs / "sweeps/first")
    write_record(sweep, read_record(sweep).model_copy(update={"name": "mine", "winner": "a"}))
    for word in ("mine", "first", str(sweep)):
        assert run(["logs", word]) == 2
        assert re.search(r"is a sweep.*its winner is .*sweeps/first/a", capsys.readouterr().err)
