"""One attempt at a run: prepare the data, then train on it if there is a model."""

import logging

from trainshed.config.secrets import STAND_IN, references_in
from trainshed.contract.source import Converting
from trainshed.files.atomic import write_json
from trainshed.runs.directory import RunDir
from trainshed.runs.events import DataReady, Emit
from trainshed.runs.outputs import cache_folder
from trainshed.runs.provenance import Data
from trainshed.runs.pulse import beat
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import describe, load_parts
from trainshed.worker.devices import keeping_to
from trainshed.worker.outcome import is_head
from trainshed.worker.preprocessing import bare_result, convert
from trainshed.worker.training import pool, train

logger = logging.getLogger(__name__)


def work(run: RunDir, emit: Emit, stop: StopRequest) -> None:
    beat("preparing")
    parts = load_parts(run.config())
    if not (parts.model or isinstance(parts.source, Converting) or is_head()):
        return  # filling a cache is no work that ranks share
    with keeping_to(parts.config.hardware):
        prepared = parts.source.prepare(cache_folder())
    data = describe(parts.source, prepared, run.provenance().data)
    if is_head():
        emit(DataReady(data))
    if parts.config.folds:
        pool(run, parts)
        return
    _show(data)
    _name_secrets(run)
    if parts.model:
        train(run, parts, prepared, emit, stop)
    elif isinstance(parts.source, Converting):
        convert(run, parts, prepared, data, emit, stop)
    else:
        write_json(run.result_file, bare_result(data))


def _name_secrets(run: RunDir) -> None:
    if names := [name for name in references_in(run.config().dump()) if name.startswith(STAND_IN)]:
        logger.warning(
            "Values that look like secrets are not stored. To resume this run or use its model, "
            "give them again or set %s.",
            ", ".join(names),
        )


def _show(data: Data) -> None:
    facts = (
        f"{name.replace('_', ' ')} {f'{value:,}' if isinstance(value, int) else value}"
        for name, value in data.summary.items()
    )
    logger.info("Data: %s.", ", ".join(facts))
    for warning in data.warnings:
        logger.warning("%s", warning)
