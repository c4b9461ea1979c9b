"""The job as the worker builds it today, until it builds the contract's."""

from typing import Any

from trainshed.contract import workload


class Job(workload.Job):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        if arguments:
            ranks, stop = arguments[5], arguments[6:]
            arguments = (*arguments[:6], ranks.device, *stop)
        super().__init__(*arguments, **named)
