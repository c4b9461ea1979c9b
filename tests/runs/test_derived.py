"""The run directory that `evaluate`, `backtest` and `ensemble` share."""

import json
import shutil

import pytest

from tests.support.training import result, status, toy, wait_for
from trainshed.cli.main import run as cli
from trainshed.contract.result import Result
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import known_runs, sources_of
from trainshed.supervisor.derived import derive, derived_config
from trainshed.tracking.store import Cursor


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_OUTPUTS", str(folder))
        assert toy(folder / "first", "epochs=1", "mlflow.register=mine") == 0
    return folder / "first"


@pytest.fixture
def source(trained, outputs):
    return RunDir(shutil.copytree(trained, outputs / "runs" / "first"))


def made(source, *words, work=lambda run: Result(metrics={"test/score": 1.5}, verdict="Fine.")):
    config = derived_config("evaluate", source.config(), words, takes=["seed"])
    return derive("evaluate", [source], config, work)


def test_it_is_a_finished_run_that_names_its_source(source, capsys):
    run = made(source)

    assert status(run.path)["state"] == "finished"
    assert result(run.path)["metrics"] == {"test/score": 1.5}
    assert result(run.path)["sources"] == [{"id": source.status().id, "name": "first"}]
    assert "first, by trainshed evaluate" in run.report.read_text()
    assert run.config().mlflow.registration is None
    capsys.readouterr()
    assert cli(["runs", "--tag", "source=first", "--json"]) == 0
    assert [each["name"] for each in json.loads(capsys.readouterr().out)] == ["evaluate first"]
    assert cli(["resume", str(run.path)]) == 0
    assert "nothing to do" in capsys.readouterr().out
    assert toy(run.path, "epochs=9") == 2
    assert "made by `trainshed evaluate`" in capsys.readouterr().err

    moved = source.path.rename(source.path.with_name("moved"))
    assert sources_of(run) == [RunDir(moved)]


def test_a_folder_that_holds_other_work_is_kept(source, tmp_path):
    run = made(source, place := f"run_dir={tmp_path}/here", "run_name=mine")
    before = run.status()
    assert before.name == "mine"

    assert made(source, place, work=None).status() == before
    for words in ([place, "seed=5"], [f"run_dir={source.path}"]):
        with pytest.raises(UserError, match="holds another run"):
            made(source, *words)
    assert run.status() == before

    run.result_file.unlink()  # as after a kill
    assert made(source, place, "seed=5").config().seed == 5


def test_a_failure_leaves_nothing(source):
    def fail(run):
        run.backtest.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        made(source, work=fail)
    with pytest.raises(UserError, match="lr would have no effect"):
        made(source, "lr=0.1")
    assert known_runs() == [source]
    assert list(source.path.parent.iterdir()) == [source.path]


@pytest.mark.service
def test_mlflow_gets_it_after_the_command_has_returned(source):
    from tests.support.mlflow import run_of

    run = made(source, "mlflow.enabled=true")

    assert Cursor.load(run).run_id is None
    wait_for(lambda: run.status().mlflow_run_id)
    stored = run_of(run.path)
    assert stored.info.status == "FINISHED"
    assert stored.data.metrics["test/score"] == 1.5
    assert stored.data.tags["source"] == "first"
