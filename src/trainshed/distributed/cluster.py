"""Training on several machines."""

from typing import Any

from trainshed.contract.workload import Job
from trainshed.report.phases import add_to_report


def report_cluster(job: Job) -> dict[str, Any]:
    """Add the cluster's sections to the report. Returns its keys of result.json, if any."""
    if not (job.ranks.cluster and job.ranks.cluster.records):
        return {}
    add_to_report(job.run, job.ranks.cluster.records[0])
    return {"cluster": job.ranks.cluster.records[0]}
