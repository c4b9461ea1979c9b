"""Finished runs that are written, not trained, so that their figures can be chosen."""

from dataclasses import asdict
from functools import cache

import numpy as np
import polars as pl

from tests.support.markets import weekdays
from trainshed.config.compose import Composer
from trainshed.contract.result import Training
from trainshed.evaluation.sharpe import sharpe
from trainshed.files.atomic import write_json
from trainshed.report.evidence import Losses, Returns
from trainshed.runs.directory import RunDir
from trainshed.runs.provenance import Data, Provenance
from trainshed.runs.status import Status
from trainshed.runs.sweep_record import SweepRecord, TrialRecord, write_record


@cache
def _config(words):
    return Composer().config(["batch_size=64", *words])


def written(folder, *words, objective=1.0, test=0.5, outcome="no_evidence", **more):
    """`more` may hold `metrics`, `details`, `epochs`, `fingerprint` and values for the config."""
    run, metrics, details = RunDir(folder), more.pop("metrics", {}), more.pop("details", {})
    data = Data(fingerprint=more.pop("fingerprint", "f00d"), summary={}, warnings=[])
    training = asdict(Training(1, more.pop("epochs", 1), 1, 1, "epochs"))
    config = _config(words).model_copy(update=more)
    folder.mkdir(parents=True)
    run.write_config(config)
    run.write_status(Status(name=folder.name, model=config.model.name, state="finished"))
    run.write_provenance(Provenance(data=data))
    result = {
        "model": config.model.name,
        "objective": objective,
        "metrics": {"val/loss": objective, "test/score": test} | metrics,
        "baselines": {"zero": {"test/score": 9.0}},
        "verdict": f"Its own verdict is {outcome}.",
        "training": training,
        "details": {"outcome": outcome} | details,
    }
    write_json(run.result_file, result)
    return folder


def unfinished(folder, state, error=None, epoch=0):
    folder.mkdir(parents=True)
    status = Status(name=folder.name, model="tft", state=state, error=error, epoch=epoch)
    RunDir(folder).write_status(status)
    return folder


def agent(folder, daily, **more):
    figures = {"val/net_return": daily.sum(), "val/sharpe": sharpe(daily, 252)}
    own = {"objective": -daily.sum(), "metrics": figures, "details": {"scored_on": "market"}}
    written(folder, "model=ppo", **own, **more)
    table = pl.DataFrame({"day": weekdays(len(daily)).dt.date(), "net": daily})
    Returns(table, 252, "market").write(RunDir(folder))
    return folder


def forecaster(folder, losses, baseline, *words, first=0, **more):
    """It has no loss for the times before `first`."""
    table = {"series": 0, "time": np.arange(len(losses)), "loss": losses, "baseline": baseline}
    objective = losses[first:].mean()
    own = {"metrics": {"val/pinball": objective}, "details": {"scored_on": "rows"}}
    written(folder, *words, objective=objective, **own, **more)
    Losses(pl.DataFrame(table)[first:], "GARCH", 1).write(RunDir(folder))
    return folder


def swept(folder, pruned=(), missing=()):
    """Make a sweep of the runs inside the folder."""
    names = [*sorted(path.name for path in folder.iterdir()), *missing]
    trials = [TrialRecord(folder=name, name=name, pruned=name in pruned) for name in names]
    write_record(folder, SweepRecord(id="1", name="a sweep", trials=trials))
    return folder
