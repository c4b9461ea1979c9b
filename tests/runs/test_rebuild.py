"""A run that has lost its status.json."""

import json

import pytest

from tests.support.training import assert_same_run, callback, status, toy
from trainshed.cli.main import run

ENDINGS = {
    "finished": [],
    "stopped": callback("SignalSelf", step=14),
    "failed": callback("Crash", step=14),
}
KEPT = ("id", "name", "model", "state", "attempt", "step", "checkpoint_step", "error", "created")


@pytest.mark.parametrize("state", ENDINGS)
def test_it_is_listed_as_it_was(outputs, capsys, state):
    toy(folder := outputs / "runs" / "run", "run_name=mine", *ENDINGS[state])
    before = status(folder)
    (folder / "status.json").unlink()
    capsys.readouterr()
    assert run(["runs"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[1:4] == ["mine", "toy", state]
    assert {key: status(folder)[key] for key in KEPT} == {key: before[key] for key in KEPT}


@pytest.mark.parametrize("damage", [None, b"", b'{"id": "\xff'], ids=["gone", "empty", "cut"])
def test_it_resumes_exactly(tmp_path, damage):
    folder, reference = tmp_path / "run", tmp_path / "reference"
    toy(reference)
    toy(folder, *ENDINGS["stopped"])
    identifier, file = status(folder)["id"], folder / "status.json"
    file.unlink() if damage is None else file.write_bytes(damage)
    assert toy(folder) == 0
    assert_same_run(folder, reference)
    assert (status(folder)["id"], status(folder)["attempt"]) == (identifier, 2)


def test_one_that_was_killed_is_lost(outputs, capsys):
    toy(folder := outputs / "runs" / "run", *ENDINGS["stopped"])
    log = folder / "train.log"
    log.write_text(log.read_text().partition("Stopped at step")[0])
    (folder / "status.json").unlink()
    assert run(["stop", "run"]) == 0
    assert "it is lost" in capsys.readouterr().out
    assert status(folder)["checkpoint_step"] == 10


def test_another_programs_folder_is_not_taken_for_a_run(outputs, capsys):
    (folder := outputs / "theirs").mkdir(parents=True)
    (folder / "config.yaml").write_text("lr: 1")
    (folder / "provenance.json").write_text(json.dumps({"attempts": 3}))
    assert run(["runs"]) == 0
    assert "No runs" in capsys.readouterr().out
    assert toy(folder) == 2
    assert sorted(path.name for path in folder.iterdir()) == ["config.yaml", "provenance.json"]
