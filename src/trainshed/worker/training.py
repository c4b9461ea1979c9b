"""Train a workload's stages on prepared data, evaluate, and write the result."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from trainshed.config.errors import UserError
from trainshed.config.parts import Prepared
from trainshed.config.schema import RunConfig
from trainshed.config.validation import locate
from trainshed.hardware.choice import Choice, choose
from trainshed.hardware.probe import probe
from trainshed.hardware.profiles import TIERS
from trainshed.report.phases import add_to_report
from trainshed.report.summary import summary_table
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed, Emit, Event, HardwareChanged
from trainshed.runs.files import write_json
from trainshed.runs.metrics import append_row
from trainshed.runs.nodes import this_node
from trainshed.runs.status import FORMAT
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import Parts
from trainshed.workloads.manifest import copy_folder

if TYPE_CHECKING:
    from trainshed.engine.job import Job, Result, Workload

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


@contextmanager
def working(
    run: RunDir, parts: Parts, prepared: Prepared, emit: Emit, stop: StopRequest
) -> Iterator["Job"]:
    """Take up this process's hardware, and join the other ranks."""
    # Imported here, so that bad input is refused without waiting for torch.
    import torch

    from trainshed.engine.job import Job
    from trainshed.engine.joining import joined
    from trainshed.engine.ranks import cuda_works

    node, attempts = this_node(), run.provenance().attempts
    is_recorded = node is None or node.head

    def tell(event: Event) -> None:
        if isinstance(event, Checkpointed):  # the weights have moved on from the result's
            run.drop_result()
        if is_recorded:
            emit(event)

    hardware = Choice(**attempts[-1].hardware) if is_recorded else _own_hardware(parts.config)
    if hardware.gpus and not cuda_works():
        hardware = _without_gpus(hardware, torch.__version__, parts.config.hardware.strict)
        tell(HardwareChanged(hardware.record()))
    torch.set_num_threads(hardware.threads)

    with joined(hardware, node) as ranks:
        if ranks.cluster and ranks.from_head(prepared.fingerprint) != prepared.fingerprint:
            raise UserError(
                "This node has other data than the head. Give every node the same files, or let "
                "the launcher send them."
            )
        yield Job(run, parts.config, hardware, len(attempts), tell, ranks, stop)


def _own_hardware(config: RunConfig) -> Choice:
    """For a node besides the head. The batch size is the run's, which its config holds by now."""
    profile = config.hardware.model_copy(update={"devices": int(os.environ["LOCAL_WORLD_SIZE"])})
    sizes = config.model.batch_sizes if config.model else dict.fromkeys(TIERS, 1)
    return choose(profile, probe(), sizes, config.batch_size, config.micro_batch_size)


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


def _without_gpus(hardware: Choice, torch_version: str, strict: bool) -> Choice:
    problem = (
        f"This machine has {hardware.actual}, but torch {torch_version} cannot use it: "
        "install a CUDA build of torch that the driver supports."
    )
    if strict:
        raise UserError(problem)
    logger.warning("%s Training on the CPU, with the same batch size.", problem)
    return hardware.model_copy(update={"gpus": (), "precision": "32-true"})
