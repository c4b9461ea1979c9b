"""Train a workload's stages on prepared data, evaluate, and write the result."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from trainshed.config.validation import locate
from trainshed.contract.source import Prepared
from trainshed.files.atomic import write_json
from trainshed.report.phases import add_to_report
from trainshed.report.summary import summary_table
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Emit
from trainshed.runs.metrics import append_row
from trainshed.runs.model_folder import copy_folder
from trainshed.runs.status import FORMAT
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import Parts
from trainshed.worker.job import working

if TYPE_CHECKING:
    from trainshed.contract.result import Result
    from trainshed.contract.workload import Workload

logger = logging.getLogger(__name__)


def train(run: RunDir, parts: Parts, prepared: Prepared, emit: Emit, stop: StopRequest) -> None:
    assert parts.model
    with working(run, parts, prepared, emit, stop) as job:
        workload: Workload = _workload_class(parts)(*parts.model, prepared, job)
        for stage in workload.stages():
            stage.run(job)
    if job.ranks.is_head:
        records = job.ranks.cluster.records if job.ranks.cluster else []
        _conclude(run, parts, workload.evaluate(), records[0] if records else None)


def pool(run: RunDir, parts: Parts) -> None:
    """The folds have been trained as runs of their own; the last one's model is the run's."""
    assert parts.model
    folds = [run.fold(index) for index in range(parts.config.folds)]
    logger.info("\nPooling the test blocks of %d folds.", len(folds))
    copy_folder(folds[-1].model, run.model)
    _conclude(run, parts, _workload_class(parts).pool(folds, run))


def _workload_class(parts: Parts) -> Any:
    assert parts.model
    return locate(parts.model[0].workload, "the model's workload")


def _conclude(
    run: RunDir, parts: Parts, scored: "Result", cluster: dict[str, Any] | None = None
) -> None:
    from trainshed.report.page import write_report

    assert parts.config.model
    result = {"format": FORMAT, "model": parts.config.model.name} | asdict(scored)
    if cluster:
        result["cluster"] = cluster
        add_to_report(run, cluster)
    baselines = {
        f"baseline/{name}/{key.removeprefix('test/')}": value
        for name, metrics in scored.baselines.items()
        for key, value in metrics.items()
    }
    figures = {"objective": scored.objective} | scored.metrics | baselines
    append_row(run.metrics, run.status().attempt, scored.training.steps, figures)
    if skipped := scored.training.skipped:
        logger.warning("%d updates were skipped because their loss was not finite.", skipped)
    write_report(run, result)
    write_json(run.result_file, result)  # last: it is what makes the run finished
    logger.info("\n%s", summary_table(result))
