"""Take up the hardware, and join the other ranks."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trainshed.config.schema import RunConfig
from trainshed.contract.source import Prepared
from trainshed.errors import UserError
from trainshed.hardware.choice import Choice, choose
from trainshed.hardware.probe import probe
from trainshed.hardware.profiles import TIERS
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed, Emit, Event, HardwareChanged
from trainshed.runs.nodes import this_node
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import Parts

if TYPE_CHECKING:
    from trainshed.engine.job import Job

logger = logging.getLogger(__name__)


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


def _without_gpus(hardware: Choice, torch_version: str, strict: bool) -> Choice:
    problem = (
        f"This machine has {hardware.actual}, but torch {torch_version} cannot use it: "
        "install a CUDA build of torch that the driver supports."
    )
    if strict:
        raise UserError(problem)
    logger.warning("%s Training on the CPU, with the same batch size.", problem)
    return hardware.model_copy(update={"gpus": (), "precision": "32-true"})
