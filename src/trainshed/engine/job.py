from trainshed.contract.workload import Job  # noqa  # MOVED
