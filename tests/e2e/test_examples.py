"""examples/ and the project that `trainshed init` writes, used as their READMEs say."""

import re
import subprocess
import sys

import pytest
import torch

import trainshed
from tests.support.training import HERE, NO_MLFLOW, ROOT, result, status, weights
from trainshed.cli.main import run

README = (ROOT / "examples/README.md").read_text()
CHOICES = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", README, re.MULTILINE))
STOP = ["callbacks.stop._target_=tests.support.lightning_project.modules.Interrupt"]
STOP += ["callbacks.stop.epoch=1", "callbacks.stop.batch=2"]
RATES = {"digits": "model.optimizer.lr", "gan": "model.lr", "finetune": "model.lr"}


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """In place of the hub's, which the test on real services downloads."""
    import transformers

    folder = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "return", "test", "log"]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=3, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(params=CHOICES)
def example(request, monkeypatch):
    """Its name, and the words of a short run in its folder."""
    monkeypatch.chdir(ROOT / "examples" / request.param)
    words = ["train", "--config-dir", "conf", *CHOICES[request.param].split()]
    words += ["epochs=2", "trainer.limit_train_batches=5"]
    if request.param == "finetune":
        words.append(f"model.name_or_path={request.getfixturevalue('tiny_encoder')}")
    return request.param, words


@pytest.mark.usefixtures("undrawn")
def test_an_example_resumes_to_the_same_weights_and_loads(example, tmp_path):
    words = [*example[1], *HERE]
    assert run([*words, f"run_dir={tmp_path / 'whole'}"]) == 0
    assert run([*words, f"run_dir={tmp_path / 'run'}", *STOP]) == 130
    assert run([*words, f"run_dir={tmp_path / 'run'}"]) == 0
    torch.testing.assert_close(
        weights(tmp_path / "run"), weights(tmp_path / "whole"), rtol=0, atol=0
    )
    loaded = trainshed.load(tmp_path / "run").module.state_dict()
    torch.testing.assert_close(loaded, weights(tmp_path / "run", "best"), rtol=0, atol=0)


@pytest.mark.usefixtures("undrawn", "quick_check")
def test_an_example_sweeps(example, tmp_path):
    name, words = example
    assert run([*words, *HERE, "-m", f"{RATES[name]}=1e-5,3e-3", f"run_dir={tmp_path}/sweep"]) == 0
    results = [result(path.parent) for path in tmp_path.glob("sweep/*/result.json")]
    assert len({str(each["metrics"]) for each in results if each["objective"] is not None}) == 2


@pytest.mark.usefixtures("undrawn")
def test_the_digits_are_learnt(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples/digits")
    words = ["--config-dir", "conf", *CHOICES["digits"].split(), "epochs=6", f"run_dir={tmp_path}"]
    assert run(["train", *words, *HERE]) == 0
    assert result(tmp_path)["metrics"]["test/acc"] > 0.9


def test_init_writes_a_project_whose_own_test_passes(tmp_path, capsys):
    folder = tmp_path / "my project"
    assert run(["init", str(folder)]) == 0
    assert "trainshed train --config-dir conf model=mine data=mine" in capsys.readouterr().out
    assert not any("import trainshed" in path.read_text() for path in folder.rglob("*.py"))
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert run(["init", str(tmp_path)]) == 2
    assert "already holds README.md" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.rglob("*")] == ["mine"]


KILL = """
import os, lightning

class Kill(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if (trainer.current_epoch, index) == (1, 2):
            os.kill(os.getpid(), 9)
"""


@pytest.mark.service
@pytest.mark.usefixtures("undrawn", "quick_check")
def test_an_example_is_killed_and_resumed_over_ssh(example, sshd, tmp_path):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults/killing.py").write_text(KILL)
    words = [*example[1], "hardware.threads=1"]
    assert run([*words, *HERE, f"run_dir={tmp_path / 'whole'}"]) == 0
    words += [NO_MLFLOW, *sshd.words(), f"run_dir={tmp_path / 'run'}"]
    words += [f"python_path=[{tmp_path / 'faults'}]"]
    assert run([*words, "callbacks.kill._target_=killing.Kill"]) == 1
    assert status(tmp_path / "run")["checkpoint_step"] == 5
    assert run(words) == 0
    torch.testing.assert_close(
        weights(tmp_path / "run"), weights(tmp_path / "whole"), rtol=0, atol=0
    )


@pytest.mark.service
@pytest.mark.usefixtures("undrawn")
def test_the_hubs_encoder_learns_the_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples/finetune")
    words = [
        "--config-dir",
        "conf",
        *CHOICES["finetune"].split(),
        "epochs=1",
        f"run_dir={tmp_path}",
    ]
    assert run(["train", *words, *HERE]) == 0
    assert result(tmp_path)["metrics"]["test/acc"] > 0.6  # of four labels
