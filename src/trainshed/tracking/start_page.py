"""An app plugin for `mlflow server`: MLflow's own server, and a page that sets the browser up.

MLflow keeps in the browser's storage whether it shows training runs or GenAI traces, and each
page's columns and charts. A saved view cannot choose the first, and is gone after Back or a reload.
"""

import json
import math
from importlib.resources import files
from urllib.parse import urlencode

from fastapi import FastAPI
from flask import Response, render_template_string
from mlflow import MlflowClient
from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app

from trainshed.tracking.store import store_uri
from trainshed.tracking.ui import START
from trainshed.tracking.view import View, curves_first, view_of

_MOST_RUN_PAGES = 200  # the browser's storage is small
# Tableau's ten. MLflow draws ten runs at first, and often gives two of them one colour.
_COLOURS = "4e79a7 f28e2b e15759 76b7b2 59a14f edc948 b07aa1 ff9da7 9c755f bab0ac"


def create_app() -> FastAPI:
    app.add_url_rule(START, view_func=start, defaults={"identifier": None})
    app.add_url_rule(f"{START}/<identifier>", view_func=start)
    return create_fastapi_app(app)


def start(identifier: str | None) -> Response:
    view = view_of(client := MlflowClient(store_uri()), identifier)
    if identifier and not view:
        return Response("MLflow has no such run or sweep.", 404, mimetype="text/plain")
    view = view or View("0", [])
    search = view.search | {"orderByAsc": json.dumps(view.search["orderByAsc"])}
    newest = client.search_runs([view.experiment], max_results=_MOST_RUN_PAGES)
    runs = [*view.runs[:_MOST_RUN_PAGES], *newest]
    page = render_template_string(
        files(__package__).joinpath("start_page.html").read_text(encoding="utf-8"),
        experiment=view.experiment,
        table=view.table,
        charts=curves_first(view.runs),
        runs={run.info.run_id: curves_first([run]) for run in runs},
        colours=_colours(view),
        address=f"/{view.route}&{urlencode(search)}",
    )
    return Response(page, headers={"Cache-Control": "no-store"})


def _colours(view: View) -> dict[str, str]:
    ranked = sorted(view.runs, key=lambda run: run.data.metrics.get("objective", math.inf))
    pairs = zip(ranked, _COLOURS.split(), strict=False)
    return {run.info.run_id: f"#{colour}" for run, colour in pairs}
