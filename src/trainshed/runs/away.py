from trainshed.runs.status import Remote as Away  # noqa  # MOVED
