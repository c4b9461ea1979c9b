"""What a worker tells its supervisor.

Events travel as marked lines in the worker's output, which needs no disk and passes unchanged
through torchrun. A worker never writes status.json or provenance.json; the supervisor updates them
from these events.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from trainshed.runs.provenance import Data
from trainshed.runs.pulse import MARK, Pulse


@dataclass(frozen=True)
class Said:
    """A line for the user."""

    text: str
    warning: bool = False
    kind: Literal["said"] = "said"


@dataclass(frozen=True)
class DataReady:
    data: Data
    kind: Literal["data"] = "data"


@dataclass(frozen=True)
class HardwareChanged:
    hardware: dict[str, Any]
    kind: Literal["hardware"] = "hardware"


@dataclass(frozen=True)
class Progress:
    step: int
    total_steps: int
    epoch: int
    epochs: int
    loss: float | None
    seconds_left: float | None
    kind: Literal["progress"] = "progress"


@dataclass(frozen=True)
class Checkpointed:
    step: int
    kind: Literal["checkpointed"] = "checkpointed"


@dataclass(frozen=True)
class Answered:
    """From a worker that was started for a question, and not for a run."""

    value: Any
    kind: Literal["answered"] = "answered"


@dataclass(frozen=True)
class Ended:
    state: Literal["finished", "failed", "stopped"]
    exit_code: int
    error: str | None = None
    micro_batch_size: int | None = None  # memory ran out, and another attempt may use this
    kind: Literal["ended"] = "ended"


Event = Said | DataReady | HardwareChanged | Progress | Checkpointed | Answered | Pulse | Ended
Emit = Callable[[Event], None]
_CODEC: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def emit_to_output(event: Event) -> None:
    """Straight to the descriptor, since user code may replace `sys.stdout`."""
    line = MARK.encode() + _CODEC.dump_json(event) + b"\n"
    while line:
        line = line[os.write(1, line) :]


def split_line(line: str) -> tuple[str, Event | None]:
    """A line of a worker's output, as its plain text and its event."""
    text, mark, rest = line.partition(MARK)
    try:
        return (text, _CODEC.validate_json(rest)) if mark else (line, None)
    except ValueError:
        return line, None
