"""What a worker is told of its place among several machines. It travels in the environment."""

import os
import platform
from typing import Any, Literal

from pydantic import Field

from trainshed.config.parts import Settings

VARIABLE = "TRAINSHED_NODE"
REGROUP = 75  # a worker's exit code: start it again, with the nodes that are there then


class Sync(Settings):
    """How the nodes keep one model. conf/launcher/cluster.yaml explains the keys."""

    sync: Literal["ddp", "local_sgd"] = "ddp"
    round_steps: int = Field(50, ge=1, strict=True)
    outer_lr: float = Field(1, gt=0)
    outer_momentum: float = Field(0, ge=0, lt=1)


class Meeting(Settings):
    """Where the elastic agents of one attempt find each other."""

    address: str  # the head's
    port: int
    names: list[str]
    timeout: float  # seconds of silence after which a node is dropped
    grace: float  # seconds for the others to finish their round when one joins


class Node(Settings):
    name: str
    head: bool
    weight: float | None = None  # None: its measured speed
    sync: Sync = Sync()
    checks: dict[str, dict[str, Any]] = Field({})  # on the head: what the launcher found of each
    # For distributed/agent.py. Plain torchrun, as under Slurm, needs none of them.
    meeting: Meeting | None = None
    address: str = "127.0.0.1"
    processes: int = 1

    def environment(self) -> dict[str, str]:
        return {VARIABLE: self.model_dump_json()}


def this_node() -> Node | None:
    """None for a run on one machine."""
    env = os.environ
    if VARIABLE in env:
        return Node.model_validate_json(env[VARIABLE])
    if "LOCAL_RANK" not in env or env.get("GROUP_WORLD_SIZE", "1") == "1":
        return None
    number = env.get("SLURM_NODEID", env["GROUP_RANK"])
    name = env.get("SLURMD_NODENAME", f"{platform.node()}-{number}")
    return Node(name=name, head=number == "0")
