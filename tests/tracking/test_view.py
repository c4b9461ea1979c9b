"""Which runs the UI opens on, and what it shows of them. test_browser.py opens the page itself."""

import csv
import json
from pathlib import Path

from tests.support.mlflow import mirrored, run_of
from tests.support.training import HERE, TOY, result, toy
from trainshed.cli.main import run
from trainshed.runs.metrics import append_row
from trainshed.runs.sweep_record import read_record
from trainshed.tracking.client import connect
from trainshed.tracking.standing import OUTCOME, RANK, SCORED_ON, WINNER
from trainshed.tracking.view import view_of


def shown(view):
    """The rows, as the store gives them to the UI."""
    order = f"{view.order} {'ASC' if view.search['orderByAsc'] else 'DESC'}"
    return connect().search_runs([view.experiment], view.filter, order_by=[order])


def rewrite_result(folder, **changes):
    (folder / "result.json").write_text(json.dumps(result(folder) | changes))


def test_a_sweep_opens_in_the_leaderboards_order_also_from_an_older_store(folder, quick_sweeps):
    words = ["lr=0.001,0.1", "seed=0,1", "epochs=1", f"run_dir={folder}"]
    assert run(["train", "-m", *TOY, *HERE, *words]) == 0
    assert run(["sync", str(folder)]) == 0
    record, client = read_record(folder), connect()

    def standings():
        rows = shown(view := view_of(client, record.id))
        assert {"params.`lr`", "params.`seed`"} < {*view.table["selectedColumns"]}
        assert rows[0].info.run_name == record.trial(record.winner).name
        return [(r.data.params["lr"], r.data.tags[RANK][:7], WINNER in r.data.tags) for r in rows]

    expected = [
        ("0.1", "1", True),
        ("0.1", "1 (seed", False),
        ("0.001", "2", False),
        ("0.001", "2 (seed", False),
    ]
    assert standings() == expected
    for each in mirrored():
        for key in {SCORED_ON, OUTCOME, RANK, WINNER} & {*each.data.tags}:
            client.delete_tag(each.info.run_id, key)
    assert standings() == expected
    assert view_of(client, None).sweep.data.tags["trainshed.id"] == record.id


def test_only_runs_that_compare_are_ranked_together(folder):
    worse, better, other = (folder.with_name(name) for name in ("worse", "better", "other"))
    for each, lr in ((worse, 1e-5), (better, 1e-2), (other, 1e-3)):
        assert toy(each, "epochs=1", f"lr={lr}") == 0
    rewrite_result(other, details={"scored_on": "other rows"})
    assert run(["sync", *map(str, (worse, better, other))]) == 0

    view = view_of(connect(), run_of(worse).info.run_id)
    assert [each.info.run_name for each in shown(view)] == ["better", "worse"]
    assert [c for c in view.table["selectedColumns"] if c.startswith("params")] == ["params.`lr`"]
    assert [each.info.run_name for each in shown(view_of(connect(), None))] == ["other"]
    assert view_of(connect(), "x' or '1") is None


def test_baselines_are_a_table_and_no_metrics(folder, tmp_path):
    assert toy(folder, "epochs=1") == 0
    rewrite_result(folder, metrics={"test/mse": 0.25}, baselines={"=mean": {"test/mse": 0.5}})
    append_row(folder / "metrics.jsonl", 1, 10, {"objective": 1, "baseline/mean/mse": 0.5})
    assert run(["sync", str(folder)]) == 0

    stored = run_of(folder)
    assert [key for key in stored.data.metrics if key.startswith("baseline/")] == []
    with Path(
        connect().download_artifacts(stored.info.run_id, "baselines.csv", tmp_path)
    ).open() as file:
        assert [*csv.reader(file)] == [["model", "mse"], ["toy", "0.25"], ["'=mean", "0.5"]]


def test_ui_says_what_to_do_without_a_store_or_with_a_run_that_was_not_sent(folder, capsys):
    assert toy(folder, "epochs=1") == 0
    assert run(["ui", str(folder)]) == 2
    assert "trainshed sync" in capsys.readouterr().err
    (folder.parents[1] / "mlflow.db").unlink()
    assert run(["ui"]) == 2
    assert "Train a run here first" in capsys.readouterr().err
