"""What people edit and delete in MLflow stays as they left it."""

import shutil

import pytest

from tests.support.mlflow import collect_garbage, mirrored, run_of
from tests.support.training import HERE, TOY, callback, result, status, toy
from trainshed.cli.main import run
from trainshed.tracking.client import connect

NOTE = "mlflow.note.content"


def sync(*words):
    assert run(["sync", *map(str, words)]) == 0


def edit(run_id):
    connect().update_run(run_id, name="keeper")
    connect().set_tag(run_id, NOTE, "Ship *this* one.")
    connect().set_tag(run_id, "budget", "generous")


def assert_edited(found):
    assert (found.info.run_name, found.data.tags[NOTE]) == ("keeper", "Ship *this* one.")
    assert found.data.tags["budget"] == "generous"


def test_edits_outlast_syncs_resumes_and_a_lost_cursor(folder):
    toy(folder, *callback("SignalSelf", step=5))
    sync(folder)
    edit(run_id := status(folder)["mlflow_run_id"])
    connect().delete_tag(run_id, "host")
    sync(folder)
    assert_edited(run_of(folder))
    toy(folder)
    shutil.rmtree(folder / ".mlflow")
    sync(folder)
    assert_edited(found := run_of(folder))
    assert "host" not in found.data.tags
    assert (found.data.tags["state"], found.data.tags["attempt"]) == ("finished", "2")


def test_a_description_follows_the_run_until_a_person_clears_it(folder):
    toy(folder, *callback("Crash", step=5))
    sync(folder)
    assert "planted" in run_of(folder).data.tags[NOTE]
    toy(folder)
    sync(folder)
    assert run_of(folder).data.tags[NOTE].replace("\\", "") == result(folder)["verdict"]
    connect().set_tag(status(folder)["mlflow_run_id"], NOTE, "")
    sync(folder)
    assert run_of(folder).data.tags[NOTE] == ""


def test_a_new_run_name_wins_over_an_older_edit(folder):
    toy(folder, "epochs=1")
    sync(folder)
    edit(status(folder)["mlflow_run_id"])
    toy(folder, "epochs=2", "run_name=second thoughts")
    sync(folder)
    assert run_of(folder).info.run_name == "second thoughts"
    assert run_of(folder).data.tags[NOTE] == "Ship *this* one."


@pytest.mark.parametrize("deleted", ["run", "experiment"])
def test_a_collected_run_stays_away_until_it_is_asked_for(folder, capsys, deleted):
    toy(folder, "epochs=1")
    sync(folder)
    info = run_of(folder).info
    if deleted == "run":
        connect().delete_run(info.run_id)
    else:
        connect().delete_experiment(info.experiment_id)
    collect_garbage()
    toy(folder, "epochs=2")
    sync(folder)
    assert mirrored() == []
    assert "1 run that it once had stays deleted" in capsys.readouterr().out
    sync("--resend", folder)
    assert [each.info.run_id for each in mirrored()] == [status(folder)["mlflow_run_id"]]


def test_a_deleted_experiment_stays_deleted_and_new_runs_still_arrive(folder):
    toy(folder, "epochs=1")
    sync(folder)
    connect().delete_experiment(run_of(folder).info.experiment_id)
    toy(later := folder.with_name("later"), "epochs=1")
    sync(folder, later)
    assert connect().get_experiment_by_name("trainshed").lifecycle_stage == "deleted"
    assert [each.info.run_name for each in mirrored("trainshed (2)")] == ["later"]


def sweep(folder, rates):
    assert run(["train", "-m", *TOY, *HERE, "epochs=1", f"lr={rates}", f"run_dir={folder}"]) == 0
    sync(folder)


@pytest.mark.usefixtures("quick_sweeps")
def test_a_sweeps_parent_can_be_edited_and_collected_and_its_experiment_renamed(folder):
    sweep(folder, "0.1,0.2")
    [parent] = [each.info for each in mirrored() if "swept" in each.data.tags]
    edit(parent.run_id)
    connect().rename_experiment(parent.experiment_id, "rates")
    shutil.rmtree(min(folder.glob("*/.mlflow")))
    sweep(folder, "0.1,0.2,0.3")
    assert_edited(found := connect().get_run(parent.run_id))
    assert found.data.tags["trials"] == "3"
    assert (len(mirrored("rates")), mirrored()) == (4, [])
    connect().delete_run(parent.run_id)
    collect_garbage()
    sync(folder)
    assert len(mirrored("rates")) == 3
