"""What a user's launcher, the worker and a job of an earlier release can rely on."""

import json

import pytest
import yaml

from tests.support.training import NO_MLFLOW, TOY, attempts, status, toy
from trainshed.cli.main import run
from trainshed.config.parts import Settings
from trainshed.launchers.local import Local
from trainshed.launchers.remote.host import Host, Reply
from trainshed.launchers.remote.job import job_of
from trainshed.runs.directory import RunDir

pytestmark = pytest.mark.usefixtures("undrawn")


class Plain:
    """It has none of the optional abilities, and foresees a precision that a CPU lacks."""

    class Config(Settings):
        in_process: bool = True

    def __init__(self, config):
        self.local = Local(Local.Config(in_process=True))

    def plan(self, config, run):
        plan = self.local.plan(config, run)
        hardware = plan.hardware.model_copy(update={"precision": "16-mixed"})
        return plan.model_copy(update={"launcher": "plain", "hardware": hardware})


def test_a_plan_is_all_that_a_launcher_needs_and_the_worker_has_the_last_word(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("trainshed.launchers.plan.check_configs", lambda *_: None)
    words = ["train", *TOY, NO_MLFLOW, "launcher=local", f"launcher._target_={__name__}.Plain"]
    words += ["hardware=cpu", "hardware.precision=fp32", "max_steps=1", f"run_dir={tmp_path}/run"]
    assert run([*words, "dry_run=true"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["launcher"] == "plain"
    assert run(words) == 0
    assert attempts(tmp_path / "run")[0]["hardware"]["precision"] == "32-true"


def test_auto_on_a_cpu_is_float32_unless_the_run_has_recorded_bf16(tmp_path):
    assert toy(tmp_path, "hardware=cpu", "max_steps=1") == 0
    stored = json.loads((file := tmp_path / "provenance.json").read_text())
    assert stored["attempts"][0]["hardware"]["precision"] == "32-true"
    stored["attempts"][0]["hardware"]["precision"] = "bf16-mixed"
    file.write_text(json.dumps(stored))
    assert toy(tmp_path, "hardware=cpu", "max_steps=2") == 0
    assert attempts(tmp_path)[1]["hardware"]["precision"] == "bf16-mixed"


def test_a_job_of_the_first_release_is_asked_through_its_own_entry_point(tmp_path, monkeypatch):
    toy(tmp_path, "max_steps=1")
    address = dict.fromkeys(("folder", "workdir", "python", "code"), "/there")
    record = {"launcher": "ssh", "host": "a", "job": "trainshed.launchers.remote.replica.Replica"}
    record["address"] = address | {"ssh_config": None, "patience": 1}
    (tmp_path / ".away").write_text(json.dumps(record))
    scripts = []
    monkeypatch.setattr(Host, "run", lambda _, script: scripts.append(script) or Reply(3, b"", ""))
    assert not job_of(RunDir(tmp_path)).look(thoroughly=True)
    assert "-m trainshed.launchers.remote.arrival notice /there" in scripts[0]
    assert status(tmp_path)["state"] == "lost"
