"""Ranks on several machines. They are all that the engine knows of a cluster."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from torch import Tensor

from trainshed.contract.workload import Job
from trainshed.distributed.members import ClusterState
from trainshed.engine.ranks import Backward, TorchRanks
from trainshed.report import phases


@dataclass
class ClusterRanks(TorchRanks):
    cluster: ClusterState = field(kw_only=True)

    def share(self, indices: Tensor) -> Tensor:
        edges = [0.0, *accumulate(self.cluster.shares)]
        start, end = (round(len(indices) * e / edges[-1]) for e in edges[self.rank : self.rank + 2])
        return indices[start:end]

    def samples_that_did_not_fit(self, batch: Tensor, own: Backward) -> int:
        """Each rank has a micro-batch size of its own."""
        return len(self.share(batch)) if own.out_of_memory else 0

    def sum_gradients(self, gradients: list[Tensor], own: Backward) -> Backward | None:
        cluster, peers = self.cluster, self.cluster.node_group or self
        cluster.meeting_called, summed = cluster.wants_meeting, own
        if peers.size > 1:
            values = own.loss.item(), *own[1:], cluster.wants_meeting
            loss, weight, short, calls = peers.sum_in_place(gradients, *values)
            cluster.meeting_called = bool(calls)
            summed = Backward(own.loss.new_tensor(loss), weight, bool(short))
        if cluster.node_group and not (summed.weight or summed.out_of_memory):
            return None  # no sample of this batch is this node's
        return summed

    def coordinate(self, task: Any) -> AbstractContextManager[Any]:
        """For `engine.fit.Coordinating`. The import is here, since it loads Lightning."""
        from trainshed.distributed.phases import coordinate

        return coordinate(task, self.cluster)


def report_cluster(job: Job) -> dict[str, Any]:
    """Add the cluster's sections to the report. Returns its keys of result.json, if any."""
    if not (isinstance(job.ranks, ClusterRanks) and (records := job.ranks.cluster.records)):
        return {}
    phases.add_to_report(job.run, records[0])
    return {"cluster": records[0]}
