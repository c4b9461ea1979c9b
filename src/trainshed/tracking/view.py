"""What the UI opens on: which runs, in which order, with which columns and charts.

The state has the form of MLflow's saved views. MLflow does not document it, so a browser test
holds us to it.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# First, since it sets the variables that MLflow reads as it is imported.
from trainshed.tracking.client import ID_TAG, PARENT_TAG, run_or_none

# isort: split
from mlflow import MlflowClient
from mlflow.entities import Run

from trainshed.errors import UserError
from trainshed.evaluation.results import split_of
from trainshed.runs.outputs import known_runs
from trainshed.tracking.standing import FOLD, OUTCOME, RANK, SCORED_ON, WINNER, send_standing
from trainshed.tracking.store import Cursor
from trainshed.tracking.tags import valid_key

CURVES = "Learning curves"
_CURVE = {
    "type": "LINE",
    "metricSectionId": CURVES,
    "xAxisKey": "step",
    "scaleType": "linear",
    "lineSmoothness": 0,  # smoothing would move the best epoch
    "useGlobalLineSmoothing": True,
    "useGlobalXaxisKey": True,
}
_MOST_RUNS = 1000  # the newest, which decide the columns
_MOST_SETTINGS = 8
_BY_OBJECTIVE, _BY_RANK, _BY_DATE = "metrics.`objective`", f"tags.`{RANK}`", "attributes.start_time"


@dataclass(frozen=True)
class View:
    experiment: str
    runs: list[Run]
    filter: str = ""
    order: str = _BY_OBJECTIVE
    sweep: Run | None = None

    @property
    def search(self) -> dict[str, Any]:
        ascending = self.order != _BY_DATE
        return {"searchFilter": self.filter, "orderByKey": self.order, "orderByAsc": ascending}

    @property
    def table(self) -> dict[str, Any]:
        """Name and date are always there. The date's icon is the run's status."""
        names = {run.info.run_name or "" for run in self.runs}
        fixed = {"attributes.`Run Name`": _name_width(names), "runDateAndNestInfo": 145}
        chosen = {f"{kind}.`{key}`": _width(kind, key, self.runs) for kind, key in _columns(self)}
        widths = fixed | chosen
        return {"selectedColumns": [*chosen], "columnOrder": [*widths], "columnWidths": widths}

    @property
    def route(self) -> str:
        return f"#/experiments/{self.experiment}/runs?workflowType=machine_learning"


def view_of(client: MlflowClient, identifier: str | None) -> View | None:
    """Of a sweep's trials, or of the runs that can be ranked with a run: by default the newest."""
    if not (subject := _find(client, identifier)):
        return None
    experiment = subject.info.experiment_id
    runs = client.search_runs([experiment], max_results=_MOST_RUNS)
    if _tag_older_runs(client, runs):
        runs = client.search_runs([experiment], max_results=_MOST_RUNS)
        subject = client.get_run(subject.info.run_id)
    parent = run_or_none(client, subject.data.tags.get(PARENT_TAG))
    if parent and not _is_sweep(parent):  # a fold
        subject, parent = parent, run_or_none(client, parent.data.tags.get(PARENT_TAG))
    if _is_sweep(subject):
        return _of_sweep(client, subject)
    scored_on = subject.data.tags.get(SCORED_ON)
    peers = [run for run in runs if scored_on and run.data.tags.get(SCORED_ON) == scored_on]
    if parent and all(run.data.tags.get(PARENT_TAG) == parent.info.run_id for run in peers):
        return _of_sweep(client, parent)
    trained = [run for run in runs if not _is_sweep(run)]
    if _all_compare(runs):
        return View(experiment, trained)
    if scored_on and scored_on.isalnum():
        return View(experiment, peers, f"tags.{SCORED_ON} = '{scored_on}'")
    return View(experiment, trained, order=_BY_DATE)


def _find(client: MlflowClient, identifier: str | None) -> Run | None:
    """By MLflow's id or ours."""
    if identifier and not identifier.isalnum():
        return None
    if found := run_or_none(client, identifier):
        return found
    experiments = [each.experiment_id for each in client.search_experiments()]
    wanted = f"tags.`{ID_TAG}` = '{identifier}'" if identifier else ""
    return next(iter(client.search_runs(experiments, wanted, max_results=1)), None)


def _tag_older_runs(client: MlflowClient, runs: list[Run]) -> bool:
    """Those that were sent before runs had these tags. Returns whether there were any."""
    untagged = {
        run.info.run_id: run
        for run in runs
        if "objective" in run.data.metrics and SCORED_ON not in run.data.tags
    }
    for folder in known_runs() if untagged else ():
        if stored := untagged.get(Cursor.load(folder).run_id):
            with suppress(UserError):  # one damaged run must not hide the others
                send_standing(client, stored, folder)
    return bool(untagged)


def _is_sweep(run: Run) -> bool:
    return "trials" in run.data.tags and not run.data.params


def _all_compare(runs: list[Run]) -> bool:
    kinds = {run.data.tags.get(SCORED_ON) for run in runs if "objective" in run.data.metrics}
    return len(runs) < _MOST_RUNS and len(kinds) <= 1 and kinds.isdisjoint({None, FOLD})


def _of_sweep(client: MlflowClient, sweep: Run) -> View:
    """The leaderboard's order, once there is one: the winner need not have the best objective."""
    experiment, nested = sweep.info.experiment_id, f"tags.`{PARENT_TAG}` = '{sweep.info.run_id}'"
    trials = client.search_runs([experiment], nested, max_results=_MOST_RUNS)
    has_ranks = sweep.info.status != "RUNNING" and any(RANK in run.data.tags for run in trials)
    return View(experiment, trials, nested, _BY_RANK if has_ranks else _BY_OBJECTIVE, sweep)


def _columns(view: View) -> list[tuple[str, str]]:
    tags = [run.data.tags for run in view.runs]
    best = {key for run in view.runs for key in run.data.metrics if key.startswith("best/")}
    monitored = sorted(best - {"best/epoch", "best/step", "best/val/loss"})
    last = [key for key in ("state", SCORED_ON) if _differs(key, tags)]
    return [
        *[("tags", WINNER)] * bool(view.sweep or any(WINNER in each for each in tags)),
        *(("metrics", key) for key in ("objective", *monitored)),
        ("tags", OUTCOME),
        *(("params", key) for key in _settings(view)),
        *(("tags", key) for key in [RANK] * (view.order == _BY_RANK) + last),
        ("metrics", "best/epoch"),
    ]


def _settings(view: View) -> list[str]:
    """The swept keys, or else the choices that differ and then what differs within a choice."""
    if view.sweep and (swept := view.sweep.data.tags.get("swept", "").split()):
        return [valid_key(key) for key in swept]
    params = [run.data.params for run in view.runs]
    choices: dict[tuple[str, str], list[dict[str, str]]] = {}
    for each in params:
        choices.setdefault((each.get("model", ""), each.get("data", "")), []).append(each)
    keys = sorted({key for each in params for key in each} - {"parameter_count"})
    found = [key for key in ("model", "data") if _differs(key, params)]
    found += [key for key in keys if any(_differs(key, same) for same in choices.values())]
    return [*dict.fromkeys(found)][:_MOST_SETTINGS]


def _differs(key: str, values: list[dict[str, str]]) -> bool:
    return len({each[key] for each in values if key in each}) > 1


def _name_width(names: set[str]) -> int:
    """In pixels. Long names are cut, but if possible only after the place where they differ."""
    enough = next((n for n in range(32, 64) if len({name[:n] for name in names}) == len(names)), 64)
    letters = min(max(map(len, names), default=0), enough + 6)
    return 70 + 7 * max(letters, 12)


def _width(kind: str, key: str, runs: list[Run]) -> int:
    values = (getattr(run.data, kind).get(key, "") for run in runs if kind != "metrics")
    letters = max(len(key), min(max(map(len, values), default=0), 20))
    return 45 + 7 * letters


def curves_first(runs: list[Run]) -> dict[str, Any]:
    """The state of a page of charts. MLflow adds the other metrics below, by their prefixes."""
    logged = {key for run in runs for key in run.data.metrics}
    monitored = sorted(key for key in logged if f"best/{key}" in logged and split_of(key)[0])
    losses = [
        key
        for split in ("val", "train")
        for key in sorted(logged)
        if split_of(key) in ((split, "loss"), (split, "epoch_loss"))
    ]
    keys = dict.fromkeys([*monitored, *losses] or ["val/loss", "train/loss"])
    return {
        "compareRunSections": [{"uuid": CURVES, "name": CURVES, "display": True}],
        "compareRunCharts": [_CURVE | {"uuid": f"curve {key}", "metricKey": key} for key in keys],
        "isAccordionReordered": True,  # or the sections are sorted by name
    }


def save_view(client: MlflowClient, view: View) -> str:
    """For a server that is not ours. Returns the route that opens it."""
    key, name = "trainshed", "Ranked by trainshed"
    if view.sweep:
        key, name = f"trainshed-{view.sweep.info.run_id}", view.sweep.info.run_name
    state = json.dumps(view.search | view.table | curves_first(view.runs))
    saved = {"name": name, "createdAt": int(time.time() * 1000), "state": state}
    client.set_experiment_tag(view.experiment, f"mlflow.sharedViewState.{key}", json.dumps(saved))
    return f"{view.route}&viewStateShareKey={key}"
