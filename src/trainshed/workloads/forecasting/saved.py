"""Writing a trained forecaster to its run's model folder; trained.py opens it."""

from typing import Any

from trainshed.engine.job import Job
from trainshed.market.panel import Panel
from trainshed.runs.lineage import loaded
from trainshed.runs.model_folder import Column, write_folder
from trainshed.workloads.forecasting.forecasts import QUANTILES
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.trained import Details, TrainedForecaster, closes_of
from trainshed.workloads.networks import WEIGHTS, code_digest, weights_of
from trainshed.workloads.new_data import bar_columns, intervals


def save_model(job: Job, network: Forecaster, sizes: Sizes, panel: Panel, seen: list[Any]) -> None:
    model, data = job.config.model, job.config.data
    assert model
    # With the defaults written out, a release that changes one leaves this model as it is.
    defaults = network.Config.model_validate(model.settings).model_dump(mode="json", by_alias=True)
    details = Details(
        network=model.class_path,
        code=code_digest(type(network)),
        settings=defaults | model.settings,
        sizes=sizes,
        quantiles=list(QUANTILES),
        source=data.class_path,
        intervals=intervals(panel),
        preprocessing=panel.preprocessing,
        seen=loaded(seen),
    )
    write_folder(
        job.run,
        TrainedForecaster,
        {WEIGHTS: weights_of(network)},
        inputs=_table_columns(panel) if data.kind == "table" else bar_columns(panel),
        outputs=_forecast_columns(panel),
        options={"newest": False, "symbol": ""},
        details=details.model_dump(mode="json"),
    )


def _table_columns(panel: Panel) -> list[Column]:
    learnt = panel.preprocessing["learnt"]
    roles = learnt["roles"]
    types = dict.fromkeys(roles["time"] or (), "time" if learnt["dated"] else "integer")
    types |= {roles["series"]: "text"} if roles["series"] else {}
    for role in ("target", "observed", "known"):
        for name in roles[role]:
            types[name] = "number" if learnt.get(f"levels/{role}/{name}") is None else "text"
    return [Column(name=name, type=kind) for name, kind in types.items()]


def _forecast_columns(panel: Panel) -> list[Column]:
    levels = [f"q{level}" for level in QUANTILES]
    prices = [] if closes_of(panel) is None else ["close", *(f"price_{name}" for name in levels)]
    return [
        Column(name="symbol", type="text"),
        Column(name="time", type="time" if panel.dated else "integer"),
        Column(name="horizon", type="integer"),
        Column(name="actual", type="number", required=False),
        *(Column(name=name, type="number") for name in (*levels, *prices)),
    ]
