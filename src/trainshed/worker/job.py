"""Make a rank's `Job`: take its hardware, and join the other ranks."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.contract.source import Prepared
from trainshed.contract.workload import Job
from trainshed.errors import UserError
from trainshed.hardware.choice import Choice
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed, Emit, Event, HardwareChanged
from trainshed.runs.nodes import this_node
from trainshed.runs.stopping import StopRequest
from trainshed.worker.checks import Parts
from trainshed.worker.hardware import take_hardware


@contextmanager
def working(
    run: RunDir, parts: Parts, prepared: Prepared, emit: Emit, stop: StopRequest
) -> Iterator[Job]:
    from trainshed.distributed.joining import join_ranks  # which imports torch

    node, attempts = this_node(), run.provenance().attempts
    has_supervisor = node is None or node.head

    def tell(event: Event) -> None:
        if isinstance(event, Checkpointed):  # the weights have moved on from the result's
            run.drop_result()
        if has_supervisor:
            emit(event)

    planned = Choice(**attempts[-1].hardware) if has_supervisor else None
    hardware = take_hardware(parts.config, planned)
    # The plan's notes and its NCCL settings, which are in the environment, stay on record.
    choice = {
        key: value for key, value in hardware.record().items() if key not in ("notes", "nccl")
    }
    tell(HardwareChanged(choice))

    with join_ranks(hardware, node) as ranks:
        if node and ranks.from_head(prepared.fingerprint) != prepared.fingerprint:
            raise UserError(
                "This node has other data than the head. Give every node the same files, or let "
                "the launcher send them."
            )
        yield Job(run, parts.config, hardware, len(attempts), tell, ranks, str(ranks.device), stop)
