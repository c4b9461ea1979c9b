"""Who is in a cluster, and what its ranks share."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from trainshed.engine.ranks import TorchRanks
from trainshed.runs.nodes import Sync


class Member(BaseModel, frozen=True):
    """What each rank of a cluster tells the others as they join."""

    node: str
    head: bool  # the node is; its first rank writes the run
    local_rank: int
    weight: float | None
    device: str  # a card's name, or "cpu"
    precision: str


@dataclass
class ClusterState:
    """What ranks on several machines have besides. Its lists have one entry for each rank."""

    members: list[Member]
    sync: Sync
    backend: str
    shares: list[float]  # of each batch; only their ratios count
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)  # the launcher's, by node
    records: list[dict[str, Any]] = field(default_factory=list)  # the phases of each fit
    node_group: TorchRanks | None = None  # under local SGD, the ranks of this node
    wants_meeting: bool = False  # this rank asks for one, along with its next gradients
    meeting_called: bool = False  # some rank has asked

    @property
    def follows_speed(self) -> bool:
        """Whether the shares are measured, and not given as weights."""
        return self.members[0].weight is None

    @property
    def nodes(self) -> dict[str, list[int]]:
        """The ranks of each node, the head's first."""
        nodes: dict[str, list[int]] = {}
        for rank, member in enumerate(self.members):
            nodes.setdefault(member.node, []).append(rank)
        return nodes
