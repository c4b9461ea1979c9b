"""One attempt at a run: prepare the data, then train on it if there is a model."""

import logging

from trainshed.runs.directory import RunDir
from trainshed.runs.events import DataReady, Emit
from trainshed.runs.files import write_json
from trainshed.runs.outputs import cache_folder
from trainshed.runs.provenance import Data
from trainshed.runs.status import FORMAT
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import describe, load_parts
from trainshed.worker.training import pool, train

logger = logging.getLogger(__name__)


def work(run: RunDir, emit: Emit, stop: StopRequest) -> None:
    parts = load_parts(run.config())
    prepared = parts.source.prepare(cache_folder())
    data = describe(prepared, run.provenance().data)
    emit(DataReady(data))
    if parts.config.folds:
        pool(run, parts)
        return
    _show(data)
    if parts.model:
        train(run, parts, prepared, emit, stop)
    else:
        write_json(run.result_file, {"format": FORMAT, "model": None, "data": data.summary})


def _show(data: Data) -> None:
    facts = (
        f"{name.replace('_', ' ')} {f'{value:,}' if isinstance(value, int) else value}"
        for name, value in data.summary.items()
    )
    logger.info("Data: %s.", ", ".join(facts))
    for warning in data.warnings:
        logger.warning("%s", warning)
