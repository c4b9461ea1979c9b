"""Writing a trained forecaster to its run's model folder; trained.py opens it."""

import io

import torch

from trainshed.engine.job import Job
from trainshed.market.panel import Panel
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.new_data import intervals
from trainshed.workloads.forecasting.task import QUANTILES
from trainshed.workloads.forecasting.trained import (
    WEIGHTS,
    Details,
    TrainedForecaster,
    closes_of,
    code_digest,
)
from trainshed.workloads.manifest import Column, write_folder


def save_model(job: Job, network: Forecaster, sizes: Sizes, panel: Panel) -> None:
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
    )
    state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    torch.save(state, weights := io.BytesIO())
    write_folder(
        job.run,
        TrainedForecaster,
        {WEIGHTS: weights.getvalue()},
        inputs=_table_columns(panel) if data.kind == "table" else _bar_columns(panel),
        outputs=_forecast_columns(panel),
        options={"newest": False, "symbol": ""},
        details=details.model_dump(mode="json"),
    )


def _bar_columns(panel: Panel) -> list[Column]:
    features = panel.preprocessing["config"].get("features", ())
    named = [name for name in (panel.target, *features) if isinstance(name, str)]
    own = [name for name in named if name not in ("return", "volatility", "raw_close")]
    needed = dict.fromkeys(["open", "high", "low", "close", *own])
    optional = [name for name in ("volume", "adj_close") if name not in needed]
    return [
        Column(name="symbol", type="text", required=False),
        Column(name="time", type="time"),
        *(Column(name=name, type="number") for name in needed),
        *(Column(name=name, type="number", required=False) for name in optional),
        Column(name="contract", type="text", required=False),
    ]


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
        Column(name="time", type="time"),
        Column(name="horizon", type="integer"),
        Column(name="actual", type="number", required=False),
        *(Column(name=name, type="number") for name in (*levels, *prices)),
    ]
