from trainshed.launchers.plan import check  # noqa  # MOVED
