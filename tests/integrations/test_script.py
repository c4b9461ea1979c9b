"""scripts/train_launcher.sh, in a checkout whose scripts/train only hands back its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.training import HERE, ROOT, TOY, result
from trainshed.cli.main import run
from trainshed.config.compose import Composer


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (scripts := tmp_path / "my checkout/scripts").mkdir(parents=True)
    shutil.copy(ROOT / "scripts/train_launcher.sh", scripts)
    (scripts / "train").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\nexit ${CODE:-0}\n')
    (scripts / "train").chmod(0o755)
    (tmp_path / "link").symlink_to("my checkout/scripts/train_launcher.sh")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRAINSHED_GPU_HOST", raising=False)
    return scripts.parent


def call(*words, **env):
    command = ["./link", *words]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, check=False
    )


def translated(*words, **env):
    done = call(*words, **env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split("\0")[:-1]


def test_defaults_and_a_new_folder_for_each_call(checkout):
    first, second = (Composer().config(translated("--model", "cfc")) for _ in range(2))
    assert (first.model.name, first.epochs, first.lr) == ("cfc", 20, 0.0001)
    assert Path(first.run_dir).parent == checkout / "ml/trained_models"
    assert first.run_dir != second.run_dir


def test_both_spellings_and_other_arguments(checkout):
    words = translated("seed=3", "--model=tft", "--epochs", "2", "--lr=3e-4", "--output=o", "-m")
    assert words == ["model=tft", "epochs=2", "lr=3e-4", 'run_dir="o"', "seed=3", "-m"]
    own = ["model=cfc", "epochs=1,2", "++lr=1", "run_dir=r"]
    assert translated(*own) == own
    assert translated("--", "--help")[-1] == "--help"


@pytest.mark.parametrize(
    "text",
    ["a b,c=d[1]", "-1.10", 'it\'s "so"', "$(touch planted)", "a${HOME}", "a\\b\\", 'é\\"\\${x}\n'],
)
def test_paths_stay_text(checkout, tmp_path, text):
    config = Composer().config(translated("--model", "tft", "--data", text, "--output", text))
    assert (config.data.settings["path"], config.run_dir) == (str(tmp_path / text), text)
    assert not (tmp_path / "planted").exists()


def test_the_same_output_resumes_and_a_folder_of_runs_gets_another(checkout, tmp_path):
    for epochs in (1, 2):
        words = translated("--epochs", str(epochs), "--output", "runs/a", *TOY, *HERE)
        assert run(["train", *words]) == 0
        assert result(tmp_path / "runs/a")["training"]["steps"] == 10 * epochs
    for parent in ("runs", "ml/trained_models"):
        config = Composer().config(translated("--model", "tft", "--output", f"{parent}/"))
        assert Path(config.run_dir).parent == Path(parent)


def test_cloud_names_the_ssh_launcher_and_a_host(checkout):
    words = ["--model", "tft", "--cloud"]
    assert translated(*words, TRAINSHED_GPU_HOST="me@box")[-2:] == [
        "launcher=ssh",
        'launcher.host="me@box"',
    ]
    passed = translated(*words, "launcher.host=other", TRAINSHED_GPU_HOST="me@box")
    assert passed[-2:] == ["launcher=ssh", "launcher.host=other"]
    for pool in ("a,b", "a b"):
        assert translated(*words, TRAINSHED_GPU_HOST=pool)[-1] == "launcher=ssh"


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "--model is needed"),
        (["--model"], "--model needs a value"),
        (["--data", "--model", "tft"], "--data needs a value"),
        (["--model=tft", "--output="], "--output needs a value"),
        (["--model=tft", "--cloud"], "Set TRAINSHED_GPU_HOST"),
    ],
)
def test_mistakes_exit_2(checkout, words, says):
    done = call(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr


def test_help_and_the_exit_code(checkout):
    assert translated("--help") == []
    assert call("--help").stdout.startswith("Usage:")
    assert call("--model=tft", CODE="143").returncode == 143
